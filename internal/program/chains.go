package program

import (
	"slices"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/ops"
)

// chainSources is the most operands of a chain. It leaves room for those of a product before it.
const chainSources = capi.MaxStepSources - productSources

var (
	opAdd       = ops.OpAdd.Linked().Number
	opCont      = ops.OpCont.Linked().Number
	opDup       = ops.OpDup.Linked().Number
	opGlu       = ops.OpGlu.Linked().Number
	opReshape   = ops.OpReshape.Linked().Number
	opView      = ops.OpView.Linked().Number
	opPermute   = ops.OpPermute.Linked().Number
	opTranspose = ops.OpTranspose.Linked().Number
)

// A chain is elementwise steps of one size, all but the last of which only the chain reads.
type chain struct {
	members []int32 // last first, with the aliases between them
	links   int     // how many of the members compute something
	sources []int32 // the other steps that they read
}

// fuseChains makes one step of each chain, which then goes through memory once.
func fuseChains(p *Plan) {
	chains, into := p.findChains()
	if !slices.ContainsFunc(chains, func(c *chain) bool { return c != nil }) {
		return
	}
	r := p.rewrite()
	for i, c := range chains {
		switch i := int32(i); {
		case c != nil:
			r.emit(i, p.chainStep(c))
		case into[i] == i:
			r.emit(i, p.steps[i])
		}
	}
	r.commit(into)
}

// findChains returns the chain that ends at each step, if it has two links or more,
// and the step that is to do each one's work. It goes backwards, so that a step's readers are settled before it.
func (p *Plan) findChains() (chains []*chain, into []int32) {
	const nobody, several = -1, -2
	n := int32(len(p.steps))
	chains, into = make([]*chain, n), make([]int32, n)
	readBy := slices.Repeat([]int32{nobody}, int(n)) // the one step, or end of a chain, that reads each

	nextWrite := n // an operand may have changed by then, so no work moves past it
	for i := n - 1; i >= 0; i-- {
		into[i] = i
		switch end := readBy[i]; {
		case p.writes(i):
			nextWrite = i
		case end >= 0 && end < nextWrite && chains[end] != nil && p.extend(chains[end], i):
			into[i] = end
		case p.isLink(i):
			chains[i] = p.chainOf(i)
		}
		for _, src := range p.steps[i].Src {
			switch {
			case src < 0:
			case readBy[src] == nobody:
				readBy[src] = into[i]
			case readBy[src] != into[i]:
				readBy[src] = several
			}
		}
	}
	for end, c := range chains {
		if c != nil && c.links < 2 {
			chains[end] = nil
			for _, member := range c.members {
				into[member] = member
			}
		}
	}
	return chains, into
}

// chainOf returns the chain that has only the link i.
func (p *Plan) chainOf(i int32) *chain {
	return &chain{members: []int32{i}, links: 1, sources: withSources(nil, &p.steps[i])}
}

// extend puts step i, which nothing else reads, at the start of c if it can.
func (p *Plan) extend(c *chain, i int32) bool {
	step, alias := &p.steps[i], p.isAlias(i)
	if p.isKept(i) || step.Len() != p.steps[c.members[0]].Len() || !alias && (c.links == capi.MaxLinks || !p.isLink(i)) {
		return false
	}
	sources := withSources(slices.DeleteFunc(slices.Clone(c.sources), func(src int32) bool { return src == i }), step)
	if len(sources) > chainSources {
		return false
	}
	c.members, c.sources = append(c.members, i), sources
	if !alias {
		c.links++
	}
	return true
}

// withSources appends those sources of step that the list lacks.
func withSources(list []int32, step *capi.Step) []int32 {
	for _, src := range step.Src {
		if src >= 0 && !slices.Contains(list, src) {
			list = append(list, src)
		}
	}
	return list
}

// chainStep returns the step that computes c, and adds its links to the plan.
func (p *Plan) chainStep(c *chain) capi.Step {
	last := &p.steps[c.members[0]]
	step := capi.NewStep(&capi.Desc{Type: last.Type, Ne: last.Ne, Nb: last.Nb})
	step.Op, step.Flags = opAdd, last.Flags|capi.FlagChain
	step.Params[capi.FirstLinkWord] = int32(len(p.links))
	copy(step.Src[:], c.sources)

	var linked []int32
	for _, i := range slices.Backward(c.members) {
		if p.isAlias(i) {
			continue
		}
		link := capi.NewLink(&p.steps[i].Desc)
		for k, src := range p.steps[i].Src[:len(link.In)] {
			for slices.Contains(c.members, src) && p.isAlias(src) {
				src = p.steps[src].Src[0]
			}
			if earlier := slices.Index(linked, src); earlier >= 0 {
				link.In[k] = capi.FirstLink + capi.Place(earlier)
			} else if src >= 0 {
				link.In[k] = capi.Place(slices.Index(c.sources, src))
			}
		}
		link.IsLast = i == c.members[0]
		linked, p.links = append(linked, i), append(p.links, link)
	}
	return step
}

// isLink reports whether step i is an elementwise op that the accelerator can compute as part of a chain.
func (p *Plan) isLink(i int32) bool {
	// A copy of shorter rows is a transposition in effect, which has a faster kernel.
	const shortestRow = 16

	step := &p.steps[i]
	if step.Op == capi.OpNone || step.Type != capi.F32 || step.ViewOf >= 0 || step.Len() == 0 || step.Flags&fused != 0 {
		return false
	}
	for slot, src := range step.Src {
		if src < 0 {
			continue
		}
		in := &p.steps[src].Desc
		fits := broadcasts(in.Ne, step.Ne)
		if step.Op == opCont || step.Op == opDup { // which may change the shape
			fits = in.Contiguous() || in.ContiguousRows() && in.Ne[0] >= shortestRow
		}
		if !fits || slot >= len(capi.Link{}.In) || in.Type != capi.F32 {
			return false
		}
	}
	halves := step.Op == opGlu && step.Src[1] < 0
	return !halves && accel.CanLink(step.Op, step.Params[0])
}

// broadcasts reports whether each dimension of from is that of to, or has one element.
func broadcasts(from, to [4]int) bool {
	for d, n := range from {
		if n != 1 && n != to[d] {
			return false
		}
	}
	return true
}

// isAlias reports whether step i is a view of all the elements of its source, in the same order.
func (p *Plan) isAlias(i int32) bool {
	step := &p.steps[i]
	if !isView(step) {
		return false
	}
	src := &p.steps[step.Src[0]]
	return step.Len() == src.Len() && step.ViewOffset == src.ViewOffset && step.Contiguous() && src.Contiguous()
}

// isKept reports whether the value of step i may be read after the run.
func (p *Plan) isKept(i int32) bool { return p.steps[i].Flags&capi.FlagOutput != 0 }

// writes reports whether step i works in place.
func (p *Plan) writes(i int32) bool { return p.steps[i].ViewOf >= 0 && !isView(&p.steps[i]) }

const fused = capi.FlagChain | capi.FlagEpilogue

func isView(step *capi.Step) bool {
	return step.Op == opView || step.Op == opReshape || step.Op == opPermute || step.Op == opTranspose
}
