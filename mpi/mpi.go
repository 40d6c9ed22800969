// Package mpi joins the processes that mpiexec or Slurm started into a group that
// trains one model: give the [World] to nn.Distributed or to ag's Context.Distribute.
//
// It opens MPICH or Open MPI at run time, whichever launched the process, so
// building needs neither. The environment variable GGML_MPI_LIBRARY names another file.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/mpi/internal/library"
)

// An Option configures [Init].
type Option func(*World)

// Timeout sets how long a call waits for the other ranks before it gives up. The default is 30 minutes.
func Timeout(d time.Duration) Option { return func(w *World) { w.timeout = d } }

// World is all the processes of the job, which are called ranks. It implements ag.Group.
//
// Every rank must make the same calls in the same order. If they differ, or a rank
// has closed its World, the call is an error on all. A rank that gives up waiting,
// because its context ends or for the [Timeout], can do no more than Close and exit,
// at which the launcher ends the job.
type World struct {
	timeout time.Duration
	mpi     *library.Library

	// MPI is called from one thread, which runs these.
	calls  chan func()
	closed chan struct{}
	broken error // why no further call can be made
}

// Init joins the job, which a process can do once. Without a launcher, the job has one rank.
// Without an MPI library, the error is ggml.ErrNoDevice.
//
// Ranks that share a machine divide its processors: Init lowers [ggml.GetNThreads] to this rank's part.
func Init(opts ...Option) (*World, error) {
	w := &World{timeout: 30 * time.Minute, calls: make(chan func()), closed: make(chan struct{})}
	for _, opt := range opts {
		if opt != nil {
			opt(w)
		}
	}
	if w.timeout <= 0 {
		return nil, fault.New(ggml.ErrUnsupported, "mpi.Init: the timeout must be positive, not %v", w.timeout)
	}
	go w.serve()
	err := w.do(context.Background(), "Init", func(ctx context.Context) (err error) {
		if w.mpi, err = library.Start(); err != nil {
			return err
		}
		processors, err := w.mpi.Processors(ctx)
		if err != nil {
			return err
		}
		return ggml.SetNThreads(threadsFor(processors))
	})
	if err != nil {
		close(w.closed)
		return nil, err
	}
	return w, nil
}

func threadsFor(processors float64) int {
	// Unless the user has set it, a low GOMAXPROCS is the quota of a container, which its ranks share too.
	if os.Getenv("GOMAXPROCS") == "" {
		processors *= min(1, float64(runtime.GOMAXPROCS(0))/float64(runtime.NumCPU()))
	}
	const rounding = 1e-6
	return max(1, min(ggml.GetNThreads(), int(processors+rounding)))
}

func (w *World) serve() {
	runtime.LockOSThread()
	for {
		select {
		case call := <-w.calls:
			call()
		case <-w.closed:
			if w.mpi != nil {
				select {} // keeps the thread, as Finish asks
			}
			return
		}
	}
}

// do runs a call on MPI's thread, with the timeout.
func (w *World) do(ctx context.Context, name string, call func(context.Context) error) error {
	if w == nil || w.calls == nil || ctx == nil {
		return fault.Invalid(ggml.ErrFreed, "mpi.%s: the World or the context.Context is nil", name)
	}
	result := make(chan error, 1)
	run := func() {
		select {
		case <-w.closed:
			result <- errClosed
		default:
			ctx, cancel := context.WithTimeoutCause(ctx, w.timeout, errTimeout)
			defer cancel()
			result <- call(ctx)
		}
	}
	select {
	case w.calls <- run:
	case <-w.closed:
		result <- errClosed
	case <-ctx.Done():
		result <- ctx.Err()
	}
	if err := <-result; err != nil {
		return fmt.Errorf("mpi.%s: %w", name, err)
	}
	return nil
}

var (
	errClosed  = fault.New(ggml.ErrFreed, "the World was closed")
	errTimeout = fmt.Errorf("another rank did not answer in time: %w", os.ErrDeadlineExceeded)
)

// Rank returns the number of this process, from 0.
func (w *World) Rank() int { return w.place().Rank }

// Size returns the number of ranks.
func (w *World) Size() int { return w.place().Size }

// LocalRank returns the number of this process among those on its machine, by which it can choose a GPU.
func (w *World) LocalRank() int { return w.place().LocalRank }

func (w *World) place() *library.Library {
	if w == nil || w.mpi == nil {
		return &library.Library{}
	}
	return w.mpi
}

// Sum replaces values, which have the same length on every rank, by their sums over all ranks.
// If it gives up waiting, they must not be used again.
func (w *World) Sum(ctx context.Context, values []float32) error {
	return w.do(ctx, "Sum", func(ctx context.Context) error {
		switch all, err := w.announce(ctx, summing, len(values)); {
		case err != nil:
			return err
		case all.least != all.most:
			return fault.New(ggml.ErrShape, "the ranks gave from %d to %d values", all.least, all.most)
		}
		return w.breakOn(w.mpi.Sum(ctx, values))
	})
}

// Broadcast returns the data of rank 0 on every rank. That of the others is not used.
func (w *World) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	if w.Rank() != 0 {
		data = nil
	}
	err := w.do(ctx, "Broadcast", func(ctx context.Context) error {
		all, err := w.announce(ctx, broadcasting, len(data))
		if err != nil {
			return err
		}
		if w.Rank() != 0 {
			if data, err = room.Make[byte](all.most); err != nil {
				return w.breakOn(err)
			}
		}
		return w.breakOn(w.mpi.Broadcast(ctx, data))
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// Close leaves the job, once every rank has called it. Any other call that they make
// meanwhile fails, so a deferred Close keeps an error on one rank from hanging the rest.
// It is safe twice and on nil.
func (w *World) Close() error {
	if w == nil || w.calls == nil {
		return nil
	}
	err := w.do(context.Background(), "Close", func(ctx context.Context) error {
		defer close(w.closed)
		for w.broken == nil {
			if _, err := w.announce(ctx, closing, 0); err == nil {
				return w.mpi.Finish()
			}
		}
		return w.broken
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return err
}

// intent is what a rank is about to do.
type intent int

const (
	summing intent = iota
	broadcasting
	closing
)

// lengths is the range of those that the ranks announced.
type lengths struct{ least, most int }

// announce comes before each collective, and makes sure that every rank is about to make
// the same. MPI itself would hang, or mix up their data.
func (w *World) announce(ctx context.Context, what intent, length int) (lengths, error) {
	if w.broken != nil {
		return lengths{}, w.broken
	}
	leaver := -1
	if what == closing {
		leaver = w.Rank()
	}
	most := []float64{float64(what), -float64(what), float64(length), -float64(length), float64(leaver)}
	switch err := w.breakOn(w.mpi.Max(ctx, most)); {
	case err != nil:
		return lengths{}, err
	case most[0] == -most[1]:
		return lengths{int(-most[3]), int(most[2])}, nil
	case most[4] >= 0:
		return lengths{}, fault.Invalid(ggml.ErrFreed, "rank %d has left the job", int(most[4]))
	}
	return lengths{}, fault.New(ggml.ErrUnsupported, "some ranks called Sum and others Broadcast")
}

// breakOn notes the error of a collective, after which this rank is out of step for good.
func (w *World) breakOn(err error) error {
	if err != nil {
		w.broken = fmt.Errorf("this rank has lost touch with the others: %w", err)
	}
	return err
}
