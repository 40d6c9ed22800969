package training

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/mpitest"
)

// silent is one rank of a group whose others never answer.
type silent struct{ rank, size int }

func (s silent) Rank() int { return s.rank }
func (s silent) Size() int { return s.size }

func (silent) Sum(ctx context.Context, _ []float32) error {
	<-ctx.Done()
	return ctx.Err()
}

func (s silent) Broadcast(ctx context.Context, _ []byte) ([]byte, error) { return nil, s.Sum(ctx, nil) }

func TestSharesCoverTheBatch(t *testing.T) {
	for size := 1; size < 7; size++ {
		for n := range 20 {
			for least := 1; least <= 2; least++ {
				end, last := 0, n
				for rank := range size {
					from, to := (&Team{group: silent{rank, size}}).Share(n, least)
					require.Equal(t, end, from)
					require.LessOrEqual(t, to-from, last)
					require.True(t, to == from || to-from >= min(least, n) && to-from <= (n+size-1)/size+least, "%d to %d of %d", from, to, n)
					end, last = to, to-from
				}
				require.Equal(t, n, end)
			}
		}
	}
}

func TestTeamGivesUpOnASilentRank(t *testing.T) {
	defer func(was time.Duration) { patience = was }(patience)
	patience = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	team := &Team{group: silent{0, 2}}
	err := team.Conclude(ctx, team.Sum(ctx, []float32{1}, nil))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "did not answer")

	saved := false
	require.NoError(t, team.OnFirst(ctx, func() error { saved = true; return nil }))
	assert.True(t, saved)
}

func TestGravestFailureIsToldToAll(t *testing.T) {
	failures := []error{ErrStop, context.Canceled, nil, errors.Join(errors.New("größer"), ggml.ErrNoMemory), ggml.ErrShape}
	mpitest.Run(t, len(failures), func(ctx context.Context, g *mpitest.Local) {
		team, err := &Team{group: g}, failures[g.Rank()]
		if err == nil { // this rank is in the middle of its work
			err = team.Sum(ctx, make([]float32, 100), nil)
		}
		err = team.Conclude(ctx, err)
		assert.ErrorIs(t, err, ggml.ErrNoMemory)
		assert.EqualError(t, err, "rank 3: größer\nout of memory")
	})
}

func TestRankThatEndsEarlyIsAnError(t *testing.T) {
	mpitest.Run(t, 2, func(ctx context.Context, g *mpitest.Local) {
		team, err := &Team{group: g}, error(nil)
		if g.Rank() == 1 {
			err = team.Sum(ctx, []float32{1}, nil)
		}
		assert.ErrorContains(t, team.Conclude(ctx, err), "some ranks have finished")
	})
}
