// Package blockpool recycles device memory for the values of a dynamic context.
package blockpool

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"

	"github.com/ggml/ggml/internal/capi"
)

// Block is a buffer of its own.
type Block struct {
	Mem capi.Mem

	pool      *Pool
	id, size  int
	idleSince int
}

// Pool hands out blocks of one kind of memory. The same requests in the same
// order get the same addresses, which lets a backend replay a captured graph.
type Pool struct {
	mu     sync.Mutex // blocks also come back from the garbage collector
	memory capi.BufferType
	all    map[*Block]struct{} // nil once the pool is freed
	idle   map[int]*idleList   // by size
	lastID int
	clock  int
	swept  int // when the blocks that had been unused for too long were last freed

	shelf       *shelf // the one being filled
	idleShelves []*Block
}

// idleList is the unused blocks of one size.
type idleList struct {
	blocks []*Block
	sorted bool // with the lowest id last
}

func (l *idleList) take() *Block {
	if !l.sorted {
		slices.SortFunc(l.blocks, func(x, y *Block) int { return cmp.Compare(y.id, x.id) })
		l.sorted = true
	}
	b := l.blocks[len(l.blocks)-1]
	l.blocks = l.blocks[:len(l.blocks)-1]
	return b
}

// maxIdle is how many ticks an unused block may outlast the need for a new one.
const maxIdle = 16

// New returns an empty pool.
func New(memory capi.BufferType) *Pool {
	return &Pool{memory: memory, all: make(map[*Block]struct{}), idle: make(map[int]*idleList)}
}

// roundUp wastes at most an eighth, so that tensors of similar sizes share blocks.
func roundUp(size int) int {
	step := max(256, 1<<bits.Len(uint(size))>>4)
	return max(step, (size+step-1)/step*step)
}

// Get returns an uninitialised block for the contiguous tensor d.
func (p *Pool) Get(d *capi.Desc) (*Block, error) {
	size := roundUp(p.memory.AllocSize(d))
	p.mu.Lock()
	defer p.mu.Unlock()
	if list := p.idle[size]; list != nil && len(list.blocks) > 0 {
		return list.take(), nil
	}
	return p.alloc(size)
}

func (p *Pool) alloc(size int) (*Block, error) {
	if p.swept != p.clock { // no block ages within a tick
		p.trim(p.clock - maxIdle)
		p.swept = p.clock
	}
	mem, err := p.memory.Alloc(size)
	if err != nil {
		p.trim(p.clock)
		if mem, err = p.memory.Alloc(size); err != nil {
			return nil, err
		}
	}
	mem.PreferHugePages(size)
	p.lastID++
	b := &Block{Mem: mem, pool: p, id: p.lastID, size: size}
	p.all[b] = struct{}{}
	return b, nil
}

// Release returns b to its pool.
func (b *Block) Release() {
	p := b.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.all == nil {
		return
	}
	b.idleSince = p.clock
	list := p.idle[b.size]
	if list == nil {
		list = new(idleList)
		p.idle[b.size] = list
	}
	list.blocks, list.sorted = append(list.blocks, b), false
}

// Tick ages the unused blocks.
func (p *Pool) Tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
}

// trim frees the blocks that have been unused since the given time or longer.
func (p *Pool) trim(since int) {
	for size, list := range p.idle {
		list.blocks = slices.DeleteFunc(list.blocks, func(b *Block) bool {
			if b.idleSince > since {
				return false
			}
			b.Mem.Buffer.Free()
			delete(p.all, b)
			return true
		})
		if len(list.blocks) == 0 {
			delete(p.idle, size)
		}
	}
}

// Free releases every block, in use or not.
func (p *Pool) Free() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for b := range p.all {
		b.Mem.Buffer.Free()
	}
	p.all, p.idle, p.shelf = nil, nil, nil
}
