package main

import "math"

// The inputs are functions of their position, so that peer_torch.py can make the same ones.

// uniform returns number i of a stream of random numbers in [0,1).
func uniform(stream, i int) float64 {
	h := uint32(i)*0x9e3779b1 + uint32(stream)
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return float64(h^h>>16) / (1 << 32)
}

// noise returns n random numbers between -scale and scale.
func noise(stream, n int, scale float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32((2*uniform(stream, i) - 1) * scale)
	}
	return values
}

const edgesPerNode = 10

// ends returns one end of each of a random graph's edges.
// With powerLaw, the share of nodes with d edges falls as d^-2.5.
func ends(stream, nodes int, powerLaw bool) []int {
	const scatter = 7919 // a prime, so that the busy nodes are not neighbours in memory
	out := make([]int, edgesPerNode*nodes)
	for i := range out {
		u := uniform(stream, i)
		if powerLaw {
			u = u * u * u
		}
		out[i] = int(float64(nodes)*u) * scatter % nodes
	}
	return out
}

func norm(values []float32) float64 {
	sum := 0.0
	for _, v := range values {
		sum += float64(v) * float64(v)
	}
	return math.Sqrt(sum)
}
