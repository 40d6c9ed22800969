// Package locks takes several read-write locks at once without deadlock.
package locks

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

var lastRank atomic.Uint64

// Lock is a read-write lock with a place in the order that sets follow.
type Lock struct {
	sync.RWMutex
	rank atomic.Uint64
}

func (l *Lock) order() uint64 {
	if l.rank.Load() == 0 {
		l.rank.CompareAndSwap(0, lastRank.Add(1))
	}
	return l.rank.Load()
}

// Claim is a lock and the way in which it is to be held.
type Claim struct {
	lock  *Lock
	write bool
}

// Set is a list of claims on distinct locks, in the order in which to take them.
type Set []Claim

// With adds a claim on l, in the manner of append. Writing outranks reading.
func (s Set) With(l *Lock, write bool) Set {
	rank, i := l.order(), 0
	for i < len(s) && s[i].lock.order() < rank {
		i++
	}
	if i < len(s) && s[i].lock == l {
		s[i].write = s[i].write || write
		return s
	}
	return slices.Insert(s, i, Claim{l, write})
}

// Lock takes every lock.
func (s Set) Lock() {
	for _, c := range s {
		c.take()
	}
}

// LockContext takes every lock, or none if ctx ends while it waits for one.
func (s Set) LockContext(ctx context.Context) error {
	for i, c := range s {
		if err := c.await(ctx); err != nil {
			s[:i].Unlock()
			return err
		}
	}
	return nil
}

// Unlock releases every lock.
func (s Set) Unlock() {
	for _, c := range s {
		c.release()
	}
}

// LockContext takes l for writing, unless ctx ends while it waits.
func (l *Lock) LockContext(ctx context.Context) error { return Claim{l, true}.await(ctx) }

func (c Claim) take() {
	if c.write {
		c.lock.Lock()
	} else {
		c.lock.RLock()
	}
}

func (c Claim) release() {
	if c.write {
		c.lock.Unlock()
	} else {
		c.lock.RUnlock()
	}
}

func (c Claim) await(ctx context.Context) error {
	if ctx.Done() == nil {
		c.take()
		return nil
	}
	if c.write && c.lock.TryLock() || !c.write && c.lock.TryRLock() {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// A mutex cannot be left while waiting for it, so a goroutine does the waiting.
	taken := make(chan struct{})
	go func() {
		c.take()
		select {
		case taken <- struct{}{}:
		case <-ctx.Done():
			c.release()
		}
	}()
	select {
	case <-taken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
