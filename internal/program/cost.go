package program

import (
	"github.com/ggml/ggml/internal/ops"
)

// A graph gets threads when its work, counted in elements touched, repays
// waking them and their barrier after each step.
const (
	HeavyGraph = 1 << 17
	heavyStep  = 1 << 12
)

func (p *Plan) weigh(g *Graph) {
	work, steps := 0.0, 0.0
	counted := make([]bool, len(p.steps))
	for i := range g.Nodes {
		if n := &g.Nodes[i]; n.computes() {
			work += g.work(n)
			if step := p.stepOf[i]; !counted[step] {
				counted[step] = true
				steps++
			}
		}
	}
	p.Heavy = work >= HeavyGraph && work >= steps*heavyStep
}

// work estimates the cost of n in elements touched. A multiply-add in a product is much cheaper than that.
func (g *Graph) work(n *Node) float64 {
	const productsPerElement = 16
	length := func(operand, dim int) float64 { return float64(g.Nodes[n.In[operand]].Desc.Ne[dim]) }
	elements := func(operand int) float64 { return float64(g.Nodes[n.In[operand]].Desc.Len()) }

	size := float64(n.Desc.Len())
	switch n.Fn {
	case ops.FnGetRows:
		return size
	case ops.FnSetRows:
		return elements(1)
	case ops.FnMulMat, ops.FnMulMatID:
		size *= length(0, 0) / productsPerElement
	case ops.FnOutProd:
		size *= length(0, 1) / productsPerElement
	case ops.FnConv2DDirect, ops.FnConv2DDwDirect, ops.FnConv2DGrouped:
		size *= max(1, elements(0)/max(1, length(0, 3))/productsPerElement)
	case ops.FnConv2DBackInput:
		size = max(size, elements(1)*elements(0)/max(1, length(0, 3))/productsPerElement)
	case ops.FnConvTranspose1D:
		size = max(size, length(1, 0)*elements(0)/productsPerElement)
	case ops.FnConv2DBackKernel:
		size = max(elements(0), elements(1)*size/max(1, length(1, 2))/productsPerElement)
	case ops.FnFlashAttnExt:
		size = max(size, elements(1)) * productsPerElement
	case ops.FnRecurrent, ops.FnRecurrentBack:
		size = max(size, (elements(1)+elements(2))*length(0, 1)*length(0, 2)/productsPerElement)
	case ops.FnSpMM:
		size = max(size, elements(0)*float64(n.Desc.Ne[0])/2)
	}
	for operand, in := range n.In {
		if in >= 0 {
			size = max(size, elements(operand))
		}
	}
	return size
}
