package blockpool

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/capi"
)

func newPool(t *testing.T) *Pool {
	t.Helper()
	require.NoError(t, capi.Load())
	p := New(capi.HostBufferType())
	t.Cleanup(p.Free)
	return p
}

func take(t *testing.T, p *Pool, count, size int) []*Block {
	t.Helper()
	desc, err := capi.NewDesc(capi.I8, [4]int{size, 1, 1, 1})
	require.NoError(t, err)
	blocks := make([]*Block, count)
	for i := range blocks {
		blocks[i], err = p.Get(&desc)
		require.NoError(t, err)
	}
	return blocks
}

func TestTheSameRequestsGetTheSameBlocks(t *testing.T) {
	p := newPool(t)
	first := take(t, p, 5, 1000)
	for _, i := range []int{3, 0, 4, 1, 2} {
		first[i].Release()
	}
	assert.Equal(t, first, take(t, p, 5, 1000))
}

// A sweep looks at every unused block, so one for each new block would take quadratic time.
func TestUnusedBlocksAreSweptOnceATick(t *testing.T) {
	p := newPool(t)
	old := take(t, p, 1, 1000)[0]
	old.Release()
	p.Tick()
	take(t, p, 1, 5000)
	old.idleSince = -maxIdle
	take(t, p, 1, 5000)
	assert.Contains(t, p.all, old)

	p.Tick()
	take(t, p, 1, 5000)
	assert.NotContains(t, p.all, old)
	assert.Empty(t, p.idle)
}

func TestSlotsAreApartAndLeaveTheBlocksAlone(t *testing.T) {
	p := newPool(t)
	idle := take(t, p, 1, shelfSize)
	idle[0].Release()
	slots := map[uintptr]Slot{}
	for range 2 * shelfSize / SlotSize {
		s, err := p.Slot()
		require.NoError(t, err)
		slots[s.Mem.Addr] = s
	}
	assert.Len(t, slots, 2*shelfSize/SlotSize)
	assert.Equal(t, idle, take(t, p, 1, shelfSize))
}
