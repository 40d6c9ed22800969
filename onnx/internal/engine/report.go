package engine

import (
	"context"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Place is where a node runs.
type Place int32

// The places.
const (
	NotRun   Place = iota
	Folded         // computed once, from constants and shapes
	OnDevice       // in a graph
	OnCPU          // in a graph, but the device lacks its op
	InGo
)

func (n *node) setPlace(p Place) { n.place.Store(int32(p)) }

// Device returns the name of the backend.
func (e *Engine) Device() string { return e.backend.Name() }

// Work is the nodes of one operator in one place.
type Work struct {
	Operator string
	Place    Place
}

// Placements counts the nodes by where they were last planned to run.
func (e *Engine) Placements() map[Work]int {
	counts := map[Work]int{}
	for _, p := range e.programs {
		for _, n := range p.nodes {
			counts[Work{n.Op, Place(n.place.Load())}]++
		}
	}
	return counts
}

// copying stands in a profile for moving values into and out of graphs.
const copying = "(copies)"

// Profile returns the time that each kind of work takes in a run whose plans are made. It computes
// node by node, so the times leave out what fusion saves, and their sum is more than a run takes.
func (e *Engine) Profile(ctx context.Context, operands []*array.Array) (map[Work]time.Duration, error) {
	w, err := e.newWorker()
	if err != nil {
		return nil, err
	}
	defer w.free()
	for range 2 {
		w.profile = &profile{times: map[Work]time.Duration{}}
		if _, err := w.run(ctx, e.root, operands); err != nil {
			return nil, err
		}
	}
	return w.profile.times, nil
}

// profile adds up times. A nil one does nothing.
type profile struct {
	times map[Work]time.Duration
	total time.Duration
}

// stopwatch measures the time that other stopwatches have not claimed meanwhile, as those in a body do.
type stopwatch struct {
	profile *profile
	started time.Time
	claimed time.Duration
}

func (p *profile) start() stopwatch {
	if p == nil {
		return stopwatch{}
	}
	return stopwatch{p, time.Now(), p.total}
}

func (s stopwatch) stop(operator string, place Place) {
	if p := s.profile; p != nil {
		own := time.Since(s.started) - (p.total - s.claimed)
		p.times[Work{operator, place}] += own
		p.total += own
	}
}

// keepAll lets the graph of pl run in pieces.
func (p *profile) keepAll(pl *plan) error {
	for i := 0; p != nil && i < pl.graph.NNodes(); i++ {
		if err := pl.graph.Node(i).SetOutput(); err != nil {
			return err
		}
	}
	return nil
}

// compute runs a graph in pieces that each end with the result of a node.
func (p *profile) compute(ctx context.Context, a arena, pl *plan) error {
	owners := map[*ggml.Tensor]*node{}
	for _, l := range pl.lowered {
		if owners[l.tensor] == nil {
			owners[l.tensor] = l.node
		}
	}
	if _, whole := a.(deviceArena); whole { // a scheduler would give each piece new memory
		defer p.start().stop("(graph)", OnDevice)
		return a.compute(ctx, pl.graph)
	}
	for first, i, n := 0, 0, pl.graph.NNodes(); i < n; i++ {
		operator := copying
		if owner := owners[pl.graph.Node(i)]; owner != nil {
			operator = owner.Op
		} else if i < n-1 {
			continue
		}
		piece, err := pl.graph.View(first, i+1)
		if err != nil {
			return err
		}
		watch := p.start()
		if err := a.compute(ctx, piece); err != nil {
			return err
		}
		watch.stop(operator, OnDevice)
		first = i + 1
	}
	return nil
}
