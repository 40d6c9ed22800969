package plan

import (
	"math"

	"github.com/ggml/ggml/cuda/internal/kernels"
)

// rope plans a rotation, forwards (1) or backwards (-1). The multi-axis modes are left to the CPU.
func rope(direction int) rule {
	return func(p *planner, n *Node) bool {
		dims, mode, trainedLength := n.intParam(1), n.intParam(2), n.intParam(4)
		base, scale, mix, magnitude := n.floatParam(5), n.floatParam(6), n.floatParam(7), n.floatParam(8)
		if mode != ropeNormal && mode != ropeNeoX || n.Ne[0]%2 != 0 || !n.floating() || !n.Src[1].Contiguous() {
			return false
		}
		var low, high float32
		if mix != 0 {
			low, high = yarnRamp(dims, trainedLength, base, n.floatParam(9), n.floatParam(10))
			magnitude *= 1 - 0.1*float32(math.Log(float64(scale)))
		}
		ratio := float32(math.Pow(float64(base), -2/float64(dims)))
		p.spread("rope", n.Len()/2, n.Tensor, n.Src[:3]...).
			ints(dims, flag(mode == ropeNeoX), direction).floats(ratio, scale, mix, magnitude, low, high)
		return true
	}
}

func attention(p *planner, n *Node) bool {
	queries := n.Src[0]
	p.launch("attend", queries.Rows(), kernels.AttendThreads, n.Tensor, n.Src[:]...).
		floats(n.floatParam(0), n.floatParam(1), n.floatParam(2))
	return queries.denseRows() && all(Tensor.floating, n.Src[1:4]...)
}
