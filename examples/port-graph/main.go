// Command port-graph is script.R, a low-level ggmlR graph, ported line by line:
// one head of causal self-attention over three tokens.
package main

import (
	"fmt"
	"log"
	"math"

	"github.com/ggml/ggml"
)

func main() {
	values, err := attend()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := fmt.Printf("%.4f\n", values); err != nil {
		log.Fatal(err)
	}
}

func attend() ([]float32, error) {
	backend, err := ggml.BackendCPUInit()
	if err != nil {
		return nil, err
	}
	defer backend.Free()
	c, err := ggml.Init(1024*1024, ggml.NoAlloc())
	if err != nil {
		return nil, err
	}
	defer c.Free()

	x := c.NewTensor2D(ggml.TypeF32, 2, 3)
	scores := c.Scale(c.MulMat(x, x), 1/math.Sqrt2)
	weights := c.SoftMax(c.DiagMaskInf(scores, 0))
	out := c.MulMat(c.Cont(c.Transpose(x)), weights)

	graph, err := c.BuildForwardExpand(out) // reports a mistake in any op above
	if err != nil {
		return nil, err
	}
	buffer, err := c.BackendAllocCtxTensors(backend)
	if err != nil {
		return nil, err
	}
	defer buffer.Free()
	if err := x.SetData([]float32{1, 0, 0, 1, 1, 1}, 0); err != nil {
		return nil, err
	}
	if err := backend.GraphCompute(graph); err != nil {
		return nil, err
	}
	return out.GetF32()
}
