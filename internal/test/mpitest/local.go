package mpitest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
)

// Local is a rank among goroutines. It implements ag.Group.
type Local struct {
	rank int
	// Each rank but the first has a channel to the first, and one back.
	up, down []chan message
}

type message struct {
	values []float32
	data   []byte
	err    error
}

// Run calls f on so many ranks at once, and waits for them. Their context ends after Limit.
func Run(t *testing.T, size int, f func(ctx context.Context, rank *Local)) {
	ctx, cancel := context.WithTimeout(t.Context(), Limit)
	defer cancel()
	up, down := make([]chan message, size), make([]chan message, size)
	for i := range size {
		up[i], down[i] = make(chan message, 1), make(chan message, 1)
	}
	var ranks sync.WaitGroup
	for i := range size {
		ranks.Go(func() { f(ctx, &Local{i, up, down}) })
	}
	ranks.Wait()
	if ctx.Err() != nil {
		t.Errorf("the ranks did not end within %v", Limit)
	}
}

// Rank returns the rank's number.
func (l *Local) Rank() int { return l.rank }

// Size returns the number of ranks.
func (l *Local) Size() int { return len(l.up) }

// Sum adds up the values of all ranks.
func (l *Local) Sum(ctx context.Context, values []float32) error {
	result := l.combine(ctx, message{values: slices.Clone(values)})
	copy(values, result.values)
	return result.err
}

// Broadcast returns the first rank's data.
func (l *Local) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	result := l.combine(ctx, message{data: slices.Clone(data)})
	return slices.Clone(result.data), result.err
}

func (l *Local) combine(ctx context.Context, mine message) message {
	if l.rank != 0 {
		l.up[l.rank] <- mine
		return receive(ctx, l.down[l.rank])
	}
	for _, from := range l.up[1:] {
		other := receive(ctx, from)
		if other.err != nil {
			return other
		}
		if len(other.values) != len(mine.values) {
			mine.err = errors.New("the ranks are out of step")
			continue
		}
		for i, v := range other.values {
			mine.values[i] += v
		}
	}
	for _, to := range l.down[1:] {
		to <- mine
	}
	return mine
}

func receive(ctx context.Context, from <-chan message) message {
	select {
	case m := <-from:
		return m
	case <-ctx.Done():
		return message{err: ctx.Err()}
	}
}
