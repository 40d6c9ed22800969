package program

import (
	"slices"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// productSources is the number of operands of a product or a convolution.
const productSources = 2

var products = []int32{
	ops.OpMulMat.Linked().Number, ops.OpOutProd.Linked().Number,
	ops.OpConv2D.Linked().Number, ops.OpConv2DDw.Linked().Number,
}

// fuseEpilogues moves a chain or a single elementwise op, such as a bias, an activation or a residual,
// into the product or convolution that only it reads. That applies it to each block of its result while the block is in the cache.
func fuseEpilogues(p *Plan) {
	feeds, into := p.findEpilogues()
	if len(feeds) == 0 {
		return
	}
	r := p.rewrite()
	for i := range int32(len(p.steps)) {
		if f, ok := feeds[i]; ok {
			p.emitWithEpilogue(r, f, i)
		} else if into[i] == i {
			r.emit(i, p.steps[i])
		}
	}
	r.commit(into)
}

// A feed is a product, and the source through which an elementwise step reads it: the product or an alias of it.
type feed struct{ product, source int32 }

// findEpilogues returns the product that each elementwise step can go into, and the step that is to do each one's work.
func (p *Plan) findEpilogues() (feeds map[int32]feed, into []int32) {
	feeds, into = make(map[int32]feed), make([]int32, len(p.steps))
	readers := make([]int32, len(p.steps))
	for i := range p.steps {
		into[i] = int32(i)
		for slot, src := range p.steps[i].Src {
			if src >= 0 && !slices.Contains(p.steps[i].Src[:slot], src) {
				readers[src]++
			}
		}
	}
	private := func(i int32) bool { return readers[i] == 1 && !p.isKept(i) }

	lastWrite := int32(-1) // the product moves to where its epilogue was, so its operands must not change on the way
	for i := range int32(len(p.steps)) {
		if p.writes(i) {
			lastWrite = i
		}
		step, best := &p.steps[i], feed{product: lastWrite}
		for _, source := range step.Src {
			product := source
			for product >= 0 && private(product) && p.isAlias(product) {
				product = p.steps[product].Src[0]
			}
			if product > best.product && private(product) && p.isProduct(product) && p.steps[product].Len() == step.Len() {
				best = feed{product, source}
			}
		}
		if best.product == lastWrite || step.Flags&capi.FlagChain == 0 && !p.isLink(i) {
			continue
		}
		feeds[i], into[best.product] = best, i
		for alias := best.source; alias != best.product; alias = p.steps[alias].Src[0] {
			into[alias] = i
		}
	}
	return feeds, into
}

func (p *Plan) isProduct(i int32) bool {
	step := &p.steps[i]
	return slices.Contains(products, step.Op) && step.Type == capi.F32 && step.Contiguous()
}

// emitWithEpilogue emits the product of f, followed by the elementwise step i.
func (p *Plan) emitWithEpilogue(r *rewrite, f feed, i int32) {
	epilogue := p.steps[i]
	if epilogue.Flags&capi.FlagChain == 0 {
		epilogue = p.chainStep(p.chainOf(i))
	}
	step := p.steps[f.product]
	step.Flags = epilogue.Flags&^capi.FlagChain | capi.FlagEpilogue
	step.Params[capi.FirstLinkWord] = epilogue.Params[capi.FirstLinkWord]

	var places [chainSources]capi.Place // where each source of the chain is now
	next := capi.Place(productSources)
	for slot, src := range epilogue.Src[:chainSources] {
		if places[slot] = capi.OwnResult; src >= 0 && src != f.source {
			step.Src[next], places[slot] = src, next
			next++
		}
	}
	for l, ended := step.Params[capi.FirstLinkWord], false; !ended; l++ {
		link := &p.links[l]
		for k, in := range link.In {
			if in >= 0 && in < chainSources {
				link.In[k] = places[in]
			}
		}
		ended = link.IsLast
	}

	if step.Ne == epilogue.Ne {
		r.emit(i, step)
		return
	}
	r.emit(f.product, step)
	view := capi.NewStep(&capi.Desc{Type: epilogue.Type, Op: opReshape, Ne: epilogue.Ne, Nb: epilogue.Nb})
	view.Src[0], view.ViewOf, view.Flags = f.product, f.product, epilogue.Flags&capi.FlagOutput
	r.emit(i, view)
}
