package threads

import (
	"math"
	"sync"
	"time"
)

// A team's threads spin while they wait for each other, so one that has lost its
// processor to other work makes all the others burn theirs. A governor sees that
// from how long they stand in the system's queue, and makes the teams smaller for a while.
type governor struct {
	now    func() time.Time
	queued func() time.Duration // so far, by all the teams' threads together

	mu         sync.Mutex
	sampled    time.Time // zero if there is nothing to compare the next sample with
	lastQueued time.Duration
	window     time.Duration // between samples
	crowded    bool          // in the last window
	ceiling    int           // on a team's size, or 0
	until      time.Time     // when a full team is tried again
	pause      time.Duration // from the last shrinking until then
}

const (
	minWindow        = 20 * time.Millisecond
	samplesPerWindow = 200     // a window is at least so many times as long as taking a sample
	crowding         = 1.0 / 3 // threads in the queue, on average
	minPause         = 100 * time.Millisecond
	maxPause         = 16 * minPause
	maxWindow        = 5 * minWindow
)

var teams = governor{now: time.Now, queued: timeQueued}

// Available returns how many of n threads the next team should have: fewer
// while other work keeps the processors from them.
func Available(n int) int { return teams.available(n) }

func (g *governor) available(n int) int {
	if n == 1 {
		return 1
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	if g.ceiling > 0 && now.After(g.until) {
		g.ceiling, g.sampled = 0, time.Time{}
	}
	if g.ceiling != 1 && now.Sub(g.sampled) >= g.window {
		g.sample(now, g.limit(n))
	}
	return g.limit(n)
}

func (g *governor) limit(n int) int {
	if g.ceiling > 0 {
		return min(n, g.ceiling)
	}
	return n
}

// sample ends a window in which teams had the given size. One crowded window alone may be a garbage collection.
func (g *governor) sample(now time.Time, size int) {
	queued := g.queued()
	waiting, first := float64(queued-g.lastQueued)/float64(now.Sub(g.sampled)), g.sampled.IsZero()
	g.sampled, g.lastQueued = now, queued
	g.window = min(max(minWindow, samplesPerWindow*g.now().Sub(now)), maxWindow)

	switch {
	case first:
	case waiting < crowding:
		g.crowded = false
		if g.ceiling == 0 {
			g.pause = 0
		}
	case !g.crowded:
		g.crowded = true
	default:
		g.pause = min(max(minPause, 2*g.pause), maxPause)
		g.ceiling, g.until = max(1, size-int(math.Ceil(waiting))), now.Add(g.pause)
	}
}
