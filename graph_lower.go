package ggml

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
)

// maxGraphSize is the most tensors, leaves included, in one graph.
const maxGraphSize = 1 << 20

// lowering lists the tensors of a computation in the order in which they run.
type lowering struct {
	tensors []*node
	index   map[*node]int32
	given   []bool // the value is taken as it is, and not computed
	kept    []bool // the memory of this root must outlast the run
	lowered program.Graph
	stack   []visit
}

type visit struct {
	node *node
	slot int
}

// collect lists what the outputs need, going no further than the nodes for
// which given is true. The order is ggml's, depth first, unless a node works in
// place: then it is the order in which the nodes were made, so that every node
// sees the values that the program's text suggests.
func (l *lowering) collect(outputs []*node, given func(*node) bool) error {
	if l.index == nil {
		l.index = make(map[*node]int32)
	}
	l.reset()
	inPlace := false
	for _, out := range outputs {
		l.enter(out)
		for len(l.stack) > 0 {
			top := &l.stack[len(l.stack)-1]
			if next := top.advance(given); next != nil {
				l.enter(next)
				continue
			}
			l.stack = l.stack[:len(l.stack)-1]
			l.tensors = append(l.tensors, top.node)
			inPlace = inPlace || top.node.effect.Writes != 0
		}
	}
	if len(l.tensors) > maxGraphSize {
		return fault.New(ErrUnsupported, "the graph has %d tensors, past the limit of %d", len(l.tensors), maxGraphSize)
	}
	if err := room.Check(len(l.tensors), nodeSize); err != nil { // about what their steps and plan take
		return err
	}
	if inPlace {
		sortBySerial(l.tensors)
	}
	for i, n := range l.tensors {
		l.index[n] = int32(i)
		l.given = append(l.given, n.isLeaf() || given(n))
	}
	return nil
}

func sortBySerial(nodes []*node) {
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.serial, b.serial) })
}

// searchBySerial finds n among nodes that are sorted by serial.
func searchBySerial(nodes []*node, n *node) (int, bool) {
	return slices.BinarySearchFunc(nodes, n.serial, func(n *node, serial uint64) int { return cmp.Compare(n.serial, serial) })
}

// reset empties the lowering and keeps its capacity.
func (l *lowering) reset() {
	clear(l.index)
	clear(l.tensors)
	clear(l.stack[:cap(l.stack)])
	l.tensors, l.given = l.tensors[:0], l.given[:0]
	l.lowered.Reset()
}

func (l *lowering) enter(n *node) {
	if _, seen := l.index[n]; !seen {
		l.index[n] = 0
		l.stack = append(l.stack, visit{node: n})
	}
}

// advance returns the next node that v's node needs, or nil. A given view needs only its root.
func (v *visit) advance(given func(*node) bool) *node {
	n := v.node
	if v.slot == 0 && !n.isLeaf() && given(n) {
		if v.slot = len(n.effect.Src); n.root != n {
			return n.root
		}
	}
	for v.slot < len(n.effect.Src) {
		operand := n.effect.Src[v.slot]
		if v.slot++; operand >= 0 {
			return n.in[operand]
		}
	}
	return nil
}

// rootOf returns the position of the tensor that owns the memory of tensor i.
func (l *lowering) rootOf(i int) int { return int(l.lowered.Nodes[i].Root) }

// lower makes the steps. The memory of the given tensors, and of those for which keep is true, outlasts the run.
func (l *lowering) lower(keep func(*node) bool) {
	l.describe()
	l.kept = slices.Grow(l.kept[:0], len(l.tensors))[:len(l.tensors)]
	clear(l.kept)
	for i, n := range l.tensors {
		if root := l.rootOf(i); l.given[i] || keep(n) {
			l.kept[root], l.lowered.Nodes[root].Kept = true, true
		}
		l.lowered.Nodes[i].Input = n.flags&capi.FlagInput != 0
	}
	l.lowered.Lower()
}

// describe fills the lowered graph with what is fixed about each tensor.
func (l *lowering) describe() {
	l.lowered.Reset()
	for i, n := range l.tensors {
		d := program.Node{
			Fn: n.fn, Desc: &n.desc, Effect: &n.effect, In: [...]int32{-1, -1, -1, -1, -1},
			Root: int32(i), Offset: n.offset, Given: l.given[i],
		}
		if n.root != n {
			d.Root = l.index[n.root]
		}
		for _, operand := range n.effect.Src {
			if operand >= 0 && !d.Given {
				d.In[operand] = l.index[n.in[operand]]
			}
		}
		l.lowered.Nodes = append(l.lowered.Nodes, d)
	}
}

// dueChecks appends the checks of p that the known bounds of the given indices do not make needless.
func (l *lowering) dueChecks(p *program.Program, due []capi.Check) []capi.Check {
	return p.DueChecks(due, func(root int) int { return l.tensors[root].knownBelow() })
}
