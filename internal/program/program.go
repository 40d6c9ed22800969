package program

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Program is a plan in ggml tensors of its own. Its calls must take turns.
type Program struct {
	*Plan
	Raw capi.Program

	mems []capi.Mem // scratch for Bind
}

// Load returns a new program of the plan, bound to mems, which may be nil.
func (p *Plan) Load(mems []capi.Mem) (*Program, error) {
	raw, err := capi.NewProgram(p.steps, p.links)
	if err != nil {
		return nil, err
	}
	loaded := &Program{Plan: p, Raw: raw, mems: make([]capi.Mem, len(p.steps))}
	loaded.Bind(mems)
	return loaded, nil
}

// Free releases the program, which may be nil, but not the memory it is bound to.
func (p *Program) Free() {
	if p != nil {
		p.Raw.Free()
	}
}

// Bind points each kept root whose entry in mems is not zero, and its views, at that memory.
func (p *Program) Bind(mems []capi.Mem) {
	clear(p.mems)
	for node, mem := range mems {
		if !mem.Buffer.Nil() {
			p.mems[p.ownerOf(p.stepOf[node])] = mem
		}
	}
	p.Raw.Bind(p.mems)
}

// Retune gives the program the op parameters that the nodes of its graph g have now.
// A parameter may have gone into a fused step, so the graph is planned again. The
// steps then differ in nothing else, and the program keeps its memory.
func (p *Program) Retune(g *Graph) {
	if g.retuned() {
		g.Lower()
		p.Plan = NewPlan(g, p.target)
		p.Raw.SetParams(p.steps, p.links)
	}
}

// Step returns the step of Raw that has the value of a node, or does its work.
func (p *Program) Step(node int) int { return int(p.stepOf[node]) }

// Mem returns the memory of a kept node.
func (p *Program) Mem(node int) capi.Mem { return p.Raw.Mem(p.Step(node)) }

// Supports reports whether the device can run a node.
func (p *Program) Supports(node int, d capi.Device) bool { return p.Raw.Supports(p.Step(node), d) }

// Offloads reports whether the device wants a node even if its weights must be copied there.
func (p *Program) Offloads(node int, d capi.Device) bool { return p.Raw.Offloads(p.Step(node), d) }

// CheckFit reports whether the device can run the bound program of g directly.
func (p *Program) CheckFit(g *Graph, device capi.Device) error {
	step := p.Raw.Misfit(device)
	if step < 0 {
		return nil
	}
	what := "a fused step"
	if node := slices.Index(p.stepOf, int32(step)); node >= 0 {
		what = g.Nodes[node].String()
	}
	if p.Raw.Supports(step, device) {
		return fault.New(fault.ErrUnsupported, "%s is in %s memory, which %s cannot use; allocate it on that backend or use a Sched",
			what, p.Raw.Mem(step).Buffer.Type().Name(), device.Name())
	}
	return fault.New(fault.ErrUnsupported, "%s cannot run %s; a Sched falls back to the CPU", device.Name(), what)
}

// Schedule is capi.Sched.Allocate, with a pin for each node or none at all.
func (p *Program) Schedule(s capi.Sched, pins []int32, reserveOnly bool) error {
	byStep := slices.Repeat([]int32{-1}, len(p.steps))
	for node, pin := range pins {
		if pin >= 0 {
			byStep[p.stepOf[node]] = pin
		}
	}
	return s.Allocate(p.Raw, byStep, reserveOnly)
}
