package ggml

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// maxGraphSize is the most tensors, leaves included, in one graph.
const maxGraphSize = 1 << 20

// lowering lists the tensors of a computation in the order of a program's steps.
type lowering struct {
	tensors []*node
	index   map[*node]int32
	given   []bool  // the value is taken as it is, and not computed
	kept    []bool  // the memory of this root must outlast the run
	changed []bool  // an in-place node writes to this root
	readers []int32 // how many steps use this one
	steps   []capi.Step
	checks  []indexCheck
	heavy   bool // worth more than one thread
	stack   []visit
}

// indexCheck guards the index operand of the node at a step.
type indexCheck struct {
	capi.Check
	step int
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

// rootOf returns the step that owns the memory of step i.
func (l *lowering) rootOf(i int) int { return int(l.index[l.tensors[i].root]) }

// lower makes the steps. The memory of the given tensors, and of those for which keep is true, outlasts the run.
func (l *lowering) lower(keep func(*node) bool) {
	size := len(l.tensors)
	l.steps = slices.Grow(l.steps[:0], size)[:size]
	l.kept, l.changed, l.readers = zeroed(l.kept, size), zeroed(l.changed, size), zeroed(l.readers, size)
	for i, n := range l.tensors {
		step := capi.Step{Desc: n.desc, Src: [...]int32{-1, -1, -1, -1, -1}, ViewOf: -1, Flags: n.flags & capi.FlagInput}
		root := i
		if n.root != n {
			root = l.rootOf(i)
			step.ViewOf, step.ViewOffset = int32(root), n.offset
		}
		switch {
		case !l.given[i]:
			l.link(&step, n)
		case root == i:
			step.Op, step.Params = capi.OpNone, [16]int32{}
		default:
			step.Op, step.Src[0] = capi.OpView, step.ViewOf
		}
		l.kept[root] = l.kept[root] || l.given[i] || keep(n)
		l.steps[i] = step
	}
	for i := range l.steps {
		switch step := &l.steps[i]; {
		case l.kept[i] || step.ViewOf >= 0 && l.kept[step.ViewOf]:
			step.Flags |= capi.FlagOutput
		case step.ViewOf < 0 && l.readers[i] == 1:
			step.Flags |= capi.FlagTransient
		}
	}
	l.planChecks()
	l.weigh()
}

func zeroed[E any](s []E, n int) []E {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}

// link points a step at the operands of n.
func (l *lowering) link(step *capi.Step, n *node) {
	for slot, operand := range n.effect.Src {
		if operand == capi.Self {
			step.Src[slot] = l.index[n]
		}
		if operand < 0 {
			continue
		}
		src := n.in[operand]
		step.Src[slot] = l.index[src]
		l.readers[step.Src[slot]]++
		if n.viewOf == src {
			l.readers[step.Src[slot]]++ // sharing its memory rules out fusing it away
		}
		if n.effect.Writes&(1<<operand) != 0 {
			l.changed[l.index[src.root]] = true
		}
	}
}

// planChecks finds when each index operand can be checked: at the start if its
// value is given, never if the op that made it bounds it, and otherwise just before it is used.
func (l *lowering) planChecks() {
	l.checks = l.checks[:0]
	previous := int32(-1) // the last step that is a graph node
	for i, n := range l.tensors {
		if !l.given[i] && n.effect.IndexOf >= 0 {
			index := l.index[n.in[n.effect.IndexOf]]
			root := l.rootOf(int(index))
			check := indexCheck{capi.Check{After: previous, Index: index, Limit: n.effect.IndexLimit}, i}
			switch bound := l.tensors[root].effect.Bound; {
			case l.changed[root]:
				l.checks = append(l.checks, check)
			case l.given[root]:
				check.After = -1
				l.checks = append(l.checks, check)
			case bound == 0 || bound > n.effect.IndexLimit:
				l.checks = append(l.checks, check)
			}
		}
		if l.steps[i].Op != capi.OpNone {
			previous = int32(i)
		}
	}
	slices.SortStableFunc(l.checks, func(a, b indexCheck) int { return cmp.Compare(a.After, b.After) })
}

// dueChecks appends the checks that the known bounds of the given indices do not make needless.
func (l *lowering) dueChecks(due []capi.Check) []capi.Check {
	for _, c := range l.checks {
		if below := l.tensors[c.Index].root.knownBelow(); c.After >= 0 || below == 0 || below > c.Limit {
			due = append(due, c.Check)
		}
	}
	return due
}

// explain names the node whose index check failed.
func (l *lowering) explain(err error) error {
	if bad, ok := errors.AsType[*capi.IndexError](err); ok {
		for _, c := range l.checks {
			if c.Check == bad.Check {
				n := l.tensors[c.step]
				return fault.New(ErrIndex, "%v of %v was given the index %d, which is not in [0, %d)",
					n.fn, &n.in[0].desc, bad.Value, c.Limit)
			}
		}
	}
	return err
}

// A graph gets threads when its work, counted in elements touched, repays
// waking them and their barrier after each node.
const (
	heavyGraph = 1 << 17
	heavyNode  = 1 << 12
)

func (l *lowering) weigh() {
	work, nodes := 0.0, 0.0
	for i, n := range l.tensors {
		if !l.given[i] && !n.isView() {
			work += n.work()
			nodes++
		}
	}
	l.heavy = work >= heavyGraph && work >= nodes*heavyNode
}

// work estimates the cost of n in elements touched. A multiply-add in a product is much cheaper than that.
func (n *node) work() float64 {
	const productsPerElement = 16
	size := float64(n.desc.Len())
	switch n.fn {
	case ops.FnGetRows:
		return size
	case ops.FnSetRows:
		return float64(n.in[1].desc.Len())
	case ops.FnMulMat, ops.FnMulMatID:
		size *= float64(n.in[0].desc.Ne[0]) / productsPerElement
	case ops.FnOutProd:
		size *= float64(n.in[0].desc.Ne[1]) / productsPerElement
	case ops.FnConv2DDirect, ops.FnFlashAttnExt, ops.FnConv2DBackInput, ops.FnConv2DBackKernel:
		size = max(size, float64(n.in[1].desc.Len())) * productsPerElement
	case ops.FnSpMM:
		size = max(size, float64(n.in[0].desc.Len())*float64(n.desc.Ne[0])/2)
	}
	for _, in := range n.in {
		if in != nil {
			size = max(size, float64(in.desc.Len()))
		}
	}
	return size
}

// describeStep names step i in a message.
func (l *lowering) describeStep(i int) string {
	if n := l.tensors[i]; !l.given[i] {
		return n.fn.String() + " " + n.desc.String()
	}
	return "the tensor " + l.tensors[i].desc.String()
}

// checkFit reports whether device can run the bound program p directly.
func (l *lowering) checkFit(p capi.Program, device capi.Device) error {
	i := p.Misfit(device)
	switch {
	case i < 0:
		return nil
	case p.Supports(i, device):
		return fault.New(ErrUnsupported, "%s is in %s memory, which %s cannot use; allocate it on that backend or use a Sched",
			l.describeStep(i), p.Mem(i).Buffer.Type().Name(), device.Name())
	}
	return fault.New(ErrUnsupported, "%s cannot run %s; a Sched falls back to the CPU", device.Name(), l.describeStep(i))
}
