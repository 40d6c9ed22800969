// Package bare runs single nodes and two whole graphs on ggml's C API alone, as
// a C program would, with nothing of the binding in the way.
package bare

/*
#cgo pkg-config: ../../../third_party/ggml/link.pc
#cgo CFLAGS: -O2 -Wall
#include "bare.h"
*/
import "C"

import "unsafe"

// A Graph is ready to run on a CPU backend of its own. It is never freed: a worker runs one case.
type Graph struct{ c C.struct_bare_graph }

// Add prepares the sum of two vectors of five elements, on one thread, which is the fastest way.
func Add() *Graph { return &Graph{C.bare_add()} }

// Step is a training step of a network with one hidden layer.
type Step struct {
	Inputs, Hidden, Classes, Batch int
	Images, Labels                 []float32
	Params                         [4][]float32 // weights and biases of each layer
	AdamW                          [5]float32   // learning rate, the two betas, epsilon, weight decay
}

// Prepare builds the step with ggml's own backward pass and optimizer nodes.
func (s Step) Prepare(threads int) *Graph {
	g := &Graph{C.bare_step(C.int(threads), C.int(s.Inputs), C.int(s.Hidden), C.int(s.Classes), C.int(s.Batch))}
	// The last two settings are Adam's bias corrections, which cost nothing to keep at 1.
	for i, values := range [][]float32{s.Images, s.Labels, s.Params[0], s.Params[1], s.Params[2], s.Params[3], append(s.AdamW[:], 1, 1)} {
		C.ggml_backend_tensor_set(g.c.inputs[i], unsafe.Pointer(&values[0]), 0, C.size_t(4*len(values)))
	}
	return g
}

// Run is one call of ggml_backend_graph_compute.
func (g *Graph) Run() error { return compute(g.c.backend, g.c.graph) }

// Result returns the first element of the output.
func (g *Graph) Result() (float64, error) { return float64(*(*float32)(g.c.output.data)), nil }
