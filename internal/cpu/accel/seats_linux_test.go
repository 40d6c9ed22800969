package accel_test

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ggml/ggml"
)

func teamThreads(t *testing.T) (ids []int) {
	const tasks = "/proc/self/task/"
	threads, err := os.ReadDir(tasks)
	require.NoError(t, err)
	for _, thread := range threads {
		if name, _ := os.ReadFile(tasks + thread.Name() + "/comm"); string(name) == "ggml-team\n" {
			id, err := strconv.Atoi(thread.Name())
			require.NoError(t, err)
			ids = append(ids, id)
		}
	}
	return ids
}

// Threads that were kept on one processor are still there when they are let go, and so move apart.
func TestThreadsKeepTheAffinityThatTheyAreGiven(t *testing.T) {
	var all, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &all))
	if all.Count() < 2 {
		t.Skip("needs two processors")
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	c, err := ggml.Init(20 << 20)
	require.NoError(t, err)
	defer c.Free()
	g, err := c.BuildForwardExpand(c.Sum(c.Sqr(c.NewTensor1D(ggml.TypeF32, 1<<21))))
	require.NoError(t, err)
	b, err := ggml.BackendCPUInit(ggml.Threads(2))
	require.NoError(t, err)
	defer b.Free()
	require.NoError(t, b.GraphCompute(g))
	team := teamThreads(t)
	require.NotEmpty(t, team)

	for range 30 {
		for _, given := range []unix.CPUSet{one, all} {
			// OpenMP may still be ending the workers of a larger team.
			team = slices.DeleteFunc(team, func(id int) bool { return errors.Is(unix.SchedSetaffinity(id, &given), unix.ESRCH) })
			require.NoError(t, b.GraphCompute(g))
			for _, id := range team {
				var got unix.CPUSet
				if unix.SchedGetaffinity(id, &got) == nil {
					require.Equal(t, given, got)
				}
			}
		}
	}
}
