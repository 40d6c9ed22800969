package blockpool

import (
	"runtime"

	"github.com/ggml/ggml/internal/capi"
)

// SlotSize is the bytes in a [Slot].
const SlotSize = 16

const shelfSize = 4096 * SlotSize

// Slot is room for a scalar. It is good for as long as it is reachable and its pool is not freed.
type Slot struct {
	Mem   capi.Mem
	shelf *shelf
}

// A shelf is a buffer of slots. The collector gives it back once none of them is reachable.
type shelf struct {
	mem  capi.Mem
	used int
}

// Slot returns an uninitialised slot. It takes no block, so it does not move the blocks that later requests get.
func (p *Pool) Slot() (Slot, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shelf == nil || p.shelf.used == shelfSize {
		b, err := p.emptyShelf()
		if err != nil {
			return Slot{}, err
		}
		p.shelf = &shelf{mem: b.Mem}
		runtime.AddCleanup(p.shelf, (*Block).releaseShelf, b)
	}
	s := Slot{p.shelf.mem.Add(p.shelf.used), p.shelf}
	p.shelf.used += SlotSize
	return s, nil
}

func (p *Pool) emptyShelf() (*Block, error) {
	last := len(p.idleShelves) - 1
	if last < 0 {
		return p.alloc(shelfSize)
	}
	b := p.idleShelves[last]
	p.idleShelves = p.idleShelves[:last]
	return b, nil
}

func (b *Block) releaseShelf() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.pool.idleShelves = append(b.pool.idleShelves, b)
}
