package mpi_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/mpitest"
	"github.com/ggml/ggml/mpi"
)

func join(t *testing.T, opts ...mpi.Option) *mpi.World {
	w, err := mpi.Init(opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.Close()) })
	return w
}

func TestCollectives(t *testing.T) {
	if !mpitest.Ranks(t, 1, 3) {
		return
	}
	threads := ggml.GetNThreads()
	w, ctx := join(t), t.Context()
	rank, size := w.Rank(), w.Size()
	assert.Equal(t, rank, w.LocalRank())
	if runtime.GOMAXPROCS(0) == runtime.NumCPU() {
		assert.Equal(t, max(1, threads/size), ggml.GetNThreads())
	}

	for _, n := range []int{0, 1, 300_000} {
		values := slices.Repeat([]float32{float32(rank + 1)}, n)
		require.NoError(t, w.Sum(ctx, values))
		assert.True(t, slices.Equal(slices.Repeat([]float32{float32(size * (size + 1) / 2)}, n), values))

		data, err := w.Broadcast(ctx, bytes.Repeat([]byte{byte(7 + rank)}, n+rank))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(bytes.Repeat([]byte{7}, n), data))
	}

	_, err := mpi.Init()
	assert.ErrorIs(t, err, ggml.ErrUnsupported)
	assert.Panics(t, func() { *(*int)(nil) = 1 }, "MPI has kept the signal")

	if size > 1 {
		assert.ErrorIs(t, w.Sum(ctx, make([]float32, 1+rank)), ggml.ErrShape)
		if rank == 0 {
			_, err = w.Broadcast(ctx, nil)
		} else {
			err = w.Sum(ctx, nil)
		}
		assert.ErrorIs(t, err, ggml.ErrUnsupported)
		if rank != 1 {
			assert.ErrorContains(t, w.Sum(ctx, nil), "rank 1 has left")
		}
	}
	require.NoError(t, w.Close())
	assert.ErrorIs(t, w.Sum(ctx, nil), ggml.ErrFreed)
}

func TestRankGivesUpOnASilentPeer(t *testing.T) {
	if !mpitest.InJob() {
		mpitest.Each(t, func(t *testing.T, install mpitest.Install) {
			for _, how := range []string{"timeout", "context"} {
				output, err := install.Command(t, slices.Concat([]string{"-n", "2"}, mpitest.Self(t), []string{how})...).CombinedOutput()
				assert.Error(t, err, "the launcher ends the silent rank")
				assert.Contains(t, string(output), "gave up as it should")
			}
		})
		return
	}
	ctx, timeout, want := t.Context(), 5*time.Second, os.ErrDeadlineExceeded
	byContext := slices.Contains(os.Args, "context")
	if byContext {
		timeout, want = time.Hour, context.DeadlineExceeded
	}
	w, err := mpi.Init(mpi.Timeout(timeout))
	require.NoError(t, err)
	if w.Rank() == 1 {
		time.Sleep(time.Hour)
	}
	if byContext {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
	}
	require.ErrorIs(t, w.Sum(ctx, make([]float32, 1)), want)
	require.ErrorContains(t, w.Sum(t.Context(), nil), "lost touch")
	require.Error(t, w.Close())
	fmt.Println("gave up as it should")
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL)) // MPICH's launcher now and then misses a plain exit
	time.Sleep(time.Hour)
}

func TestNilWorld(t *testing.T) {
	for _, w := range []*mpi.World{nil, {}} {
		assert.Zero(t, w.Size())
		assert.ErrorIs(t, w.Sum(t.Context(), nil), ggml.ErrFreed)
		assert.NoError(t, w.Close())
	}
	_, err := mpi.Init(mpi.Timeout(0))
	assert.ErrorIs(t, err, ggml.ErrUnsupported)
}
