// Package threads runs threaded graphs on a bounded set of dedicated threads,
// and decides how many threads are worth using.
//
// OpenMP leaves a team of workers behind on every thread that has led one, and
// goroutines wander between threads, so computing where the caller happens to
// be would leak threads.
package threads

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

// Job is work for a dedicated thread.
type Job interface{ Run() }

// ErrBusy says that every team is at work, and that the caller had better do the job alone.
var ErrBusy = errors.New("every team of threads is busy")

// patience is how long a caller that cannot be cancelled waits for a team. It
// may be one step of a loop that can, such as training.
const patience = 20 * time.Millisecond

type leader struct {
	jobs chan Job
	done chan struct{}
	size int // of its last team, whose threads are still there
}

var (
	// slots bounds the leaders. More teams than this would only fight for the processors.
	slots = make(chan struct{}, max(2, runtime.GOMAXPROCS(0)/2))

	mu   sync.Mutex
	idle []*leader // a stack, so that the team that is still warm goes first
)

// Do runs job, which starts a team of size threads, on a dedicated thread and
// waits for it. After an error the job has not run.
func Do(ctx context.Context, size int, job Job) error {
	if err := takeSlot(ctx); err != nil {
		return err
	}
	defer func() { <-slots }()
	l, err := take(size)
	if err != nil {
		return err
	}
	l.jobs <- job
	<-l.done

	mu.Lock()
	defer mu.Unlock()
	idle = append(idle, l)
	return nil
}

func takeSlot(ctx context.Context) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	var tooLong <-chan time.Time
	if ctx.Done() == nil {
		tooLong = time.After(patience)
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-tooLong:
		return ErrBusy
	}
}

// take returns a leader that can have a team of the given size.
func take(size int) (*leader, error) {
	mu.Lock()
	defer mu.Unlock()
	if n := len(idle) - 1; n >= 0 {
		l := idle[n]
		if err := checkRoom(size-l.size, size); err != nil {
			return nil, err
		}
		idle, l.size = idle[:n], size
		return l, nil
	}
	if err := checkRoom(size, size); err != nil {
		return nil, err
	}
	l := &leader{make(chan Job), make(chan struct{}), size}
	goOnTeamThread(l.serve)
	return l, nil
}

func (l *leader) serve() {
	for job := range l.jobs {
		job.Run()
		l.done <- struct{}{}
	}
}
