package plan

import "github.com/ggml/ggml/internal/capi"

// fold plans dst = scale times the sum of the copies of dst's shape that tile src.
func (p *planner) fold(dst, src Tensor, scale float32) bool {
	if !dst.dense() || src.Type != capi.F32 {
		return false
	}
	if dst.Len() == 1 && src.Contiguous() {
		src = src.reshaped(src.Len())
	}
	shape, repeats := packed(capi.F32, 0, dst.Ne[:]...), packed(capi.F32, 0)
	for i := range repeats.Ne {
		repeats.Ne[i], repeats.Nb[i] = src.Ne[i]/dst.Ne[i], src.Nb[i]*dst.Ne[i]
	}

	// Neighbouring threads read neighbouring elements: different outputs along a
	// row of dst, or else the terms of one.
	terms := repeats.Len()
	outputs := powerOfTwo(dst.Ne[0], 1, 32)
	sharers := powerOfTwo(terms/4, 1, 1024/outputs)
	outputs = max(outputs, blockThreads/sharers)
	blocks := ceilDiv(dst.Len(), outputs)

	// A few long sums are split over more blocks, whose results are folded in turn.
	const enoughBlocks, termsPerThread = 512, 16
	parts, into := min(enoughBlocks/blocks, terms/sharers/termsPerThread), dst
	if parts > 1 {
		into = p.scratch(capi.F32, dst.Len(), parts)
	}
	s := p.launch("fold", blocks, outputs*sharers, into, src, shape, repeats).ints(outputs)
	s.floats(scale)
	if parts <= 1 {
		return true
	}
	s.Blocks[1] = parts
	return p.fold(dst.reshaped(dst.Len()), into, 1)
}

func sum(p *planner, n *Node) bool {
	if n.Type == capi.F32 {
		return p.fold(n.Tensor, n.Src[0], 1)
	}
	wide := p.scratch(capi.F32, n.Ne[:]...)
	return n.floating() && p.fold(wide, p.as(capi.F32, n.Src[0]), 1) && p.copy(n.Tensor, wide)
}

func mean(p *planner, n *Node) bool { return p.fold(n.Tensor, n.Src[0], 1/float32(n.Src[0].Ne[0])) }

func countEqual(p *planner, n *Node) bool {
	p.launch("count_equal", 1, powerOfTwo(n.Src[0].Len(), 32, 1024), n.Tensor, n.Src[:2]...)
	return n.Src[0].Type == capi.I32
}

// perRow launches a block for each row of the first operand.
func (p *planner) perRow(kernel string, dst Tensor, src ...Tensor) *Step {
	return p.launch(kernel, max(1, src[0].Rows()), powerOfTwo(src[0].Ne[0]/4, 32, 1024), dst, src...)
}

// byRows plans a kernel that takes the node's first operands and its first parameter.
func byRows(kernel string, operands int) rule {
	return func(p *planner, n *Node) bool {
		p.perRow(kernel, n.Tensor, n.Src[:operands]...).floats(n.floatParam(0))
		return all(Tensor.denseRows, n.Src[:operands]...)
	}
}

func groupNorm(p *planner, n *Node) bool {
	groups := n.intParam(0)
	if !n.dense() || groups <= 0 || n.Ne[2]%groups != 0 {
		return false
	}
	rows, x := groups*n.Ne[3], n.Src[0]
	if !x.dense() {
		x = p.packedAs(capi.F32, x)
	}
	p.perRow("layer_norm", n.reshaped(n.Len()/rows, rows), x.reshaped(n.Len()/rows, rows)).floats(n.floatParam(1))
	return true
}

func softMax(p *planner, n *Node) bool {
	p.perRow("soft_max", n.Tensor, n.Src[:3]...).floats(n.floatParam(0), n.floatParam(1))
	return n.Src[0].denseRows()
}

func crossEntropy(p *planner, n *Node) bool {
	rows := n.Src[0].Rows()
	losses := p.scratch(capi.F32, rows)
	if rows > 0 {
		p.perRow("cross_entropy", losses, n.Src[:2]...)
	}
	return all(Tensor.denseRows, n.Src[:2]...) && p.fold(n.Tensor, losses, 1/float32(rows))
}
