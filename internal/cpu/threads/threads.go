// Package threads runs threaded graphs on a bounded set of dedicated threads.
//
// OpenMP leaves a team of workers behind on every thread that has led one, and
// goroutines wander between threads, so computing where the caller happens to
// be would leak threads.
package threads

import (
	"runtime"
	"sync"
)

// Job is work for a dedicated thread.
type Job interface{ Run() }

type leader struct {
	jobs chan Job
	done chan struct{}
}

var (
	// slots bounds the leaders. More teams than this would only fight for the processors.
	slots = make(chan struct{}, max(2, runtime.GOMAXPROCS(0)/2))

	mu   sync.Mutex
	idle []*leader // a stack, so that the team that is still warm goes first
)

// Do runs job on a dedicated thread and waits for it.
func Do(job Job) {
	slots <- struct{}{}
	l := take()
	l.jobs <- job
	<-l.done

	mu.Lock()
	idle = append(idle, l)
	mu.Unlock()
	<-slots
}

func take() *leader {
	mu.Lock()
	defer mu.Unlock()
	if n := len(idle) - 1; n >= 0 {
		l := idle[n]
		idle = idle[:n]
		return l
	}
	l := &leader{make(chan Job), make(chan struct{})}
	go l.serve()
	return l
}

func (l *leader) serve() {
	runtime.LockOSThread()
	for job := range l.jobs {
		job.Run()
		l.done <- struct{}{}
	}
}
