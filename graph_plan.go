package ggml

import (
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
)

// GraphPlan is a graph made ready to run on one backend. Every graph keeps its
// preparation between runs, so a plan is no faster than [Backend.GraphCompute].
type GraphPlan struct {
	backend *Backend
	graph   atomic.Pointer[Graph] // nil once the plan is freed
}

// GraphPlanCreate returns a plan for running g on b (ggml_backend_graph_plan_create).
func (b *Backend) GraphPlanCreate(g *Graph) (*GraphPlan, error) {
	if err := b.check(); err != nil {
		return nil, newError(err)
	}
	if err := g.check(); err != nil {
		return nil, newError(err)
	}
	p := &GraphPlan{backend: b}
	p.graph.Store(g)
	return p, nil
}

// GraphPlanCompute runs a plan that b made, and waits for it (ggml_backend_graph_plan_compute).
func (b *Backend) GraphPlanCompute(p *GraphPlan) error {
	if p == nil {
		return newError(errNil("plan"))
	}
	switch g := p.graph.Load(); {
	case g == nil:
		return newError(fault.New(ErrFreed, "the plan was freed"))
	case b.check() == nil && b != p.backend:
		return newError(fault.New(ErrUnsupported, "the plan was made by another backend"))
	default:
		return b.GraphCompute(g)
	}
}

// Free ends the plan and leaves its graph as it is (ggml_backend_graph_plan_free).
func (p *GraphPlan) Free() {
	if p != nil {
		p.graph.Store(nil)
	}
}
