package threads

import (
	"context"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type jobFunc func()

func (f jobFunc) Run() { f() }

func TestNobodyWaitsOutTheBusyTeams(t *testing.T) {
	var started, finished sync.WaitGroup
	release := make(chan struct{})
	for range cap(slots) {
		started.Add(1)
		finished.Go(func() { assert.NoError(t, Do(t.Context(), 2, jobFunc(func() { started.Done(); <-release }))) })
	}
	started.Wait()

	runs := 0
	count := jobFunc(func() { runs++ })
	soon, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, Do(soon, 2, count), context.DeadlineExceeded)
	require.ErrorIs(t, Do(context.Background(), 2, count), ErrBusy)
	assert.Zero(t, runs)

	close(release)
	finished.Wait()
	require.NoError(t, Do(context.Background(), 2, count))
	assert.Equal(t, 1, runs)
}

// A machine gives a governor's teams some processors, on a clock of its own.
type machine struct {
	governor
	clock  time.Time
	waited time.Duration
}

func newMachine() *machine {
	m := &machine{clock: time.Unix(1, 0)}
	m.now, m.queued = func() time.Time { return m.clock }, func() time.Duration { return m.waited }
	return m
}

// run asks for 8 threads each millisecond, and counts how often it got each number.
func (m *machine) run(processors, milliseconds int) map[int]int {
	sizes := map[int]int{}
	for range milliseconds {
		size := m.available(8)
		sizes[size]++
		m.clock = m.clock.Add(time.Millisecond)
		m.waited += time.Duration(max(0, size-processors)) * time.Millisecond
	}
	return sizes
}

func TestTeamsShrinkToTheFreeProcessorsAndGrowBack(t *testing.T) {
	for _, processors := range []int{1, 3, 7} {
		m := newMachine()
		assert.Equal(t, map[int]int{8: 1000}, m.run(8, 1000))
		assert.Greater(t, m.run(processors, 10_000)[processors], 9500, "with %d processors", processors)
		m.run(8, 2000)
		assert.Equal(t, map[int]int{8: 1000}, m.run(8, 1000))
	}
}

func TestShortDisturbancesShrinkNoTeam(t *testing.T) {
	m := newMachine()
	for range 20 {
		assert.Equal(t, map[int]int{8: 95}, m.run(8, 95))
		assert.Equal(t, map[int]int{8: 5}, m.run(6, 5))
	}
}

func TestTheSystemReportsATeamInItsQueue(t *testing.T) {
	if statistics, err := os.ReadFile("/proc/self/schedstat"); err != nil || statistics[0] == '0' {
		t.Skip("this system keeps no statistics of its scheduler")
	}
	// With more spinning threads than processors, some must queue.
	crowd := runtime.NumCPU() + 1
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(crowd + 1))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range crowd {
		goOnTeamThread(func() {
			for ctx.Err() == nil {
				continue
			}
		})
	}
	before := timeQueued()
	assert.Eventually(t, func() bool { return timeQueued() > before+minWindow }, time.Minute, 10*time.Millisecond)
}
