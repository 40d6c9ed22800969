package ggml

import (
	"context"

	"github.com/ggml/ggml/internal/capi"
)

// staticStepper runs an Optimizer's steps on the parameters of static contexts.
type staticStepper struct {
	state    *Context // holds the optimizer's state
	scratch  *Context // holds the graph of one step
	backends map[*Device]*Backend
}

// newUnbounded returns a NoAlloc context that is never full.
func newUnbounded() *Context {
	c := &Context{size: capi.MaxBytes, noAlloc: true}
	c.gen.Store(1)
	return c
}

func newStaticStepper() *staticStepper {
	return &staticStepper{newUnbounded(), newUnbounded(), make(map[*Device]*Backend)}
}

func (s *staticStepper) free() {
	if s == nil {
		return
	}
	s.scratch.Free()
	s.state.Free()
	for _, b := range s.backends {
		b.Free()
	}
}

// backendFor returns a backend on the device that holds p.
func (s *staticStepper) backendFor(p *Tensor) (*Backend, error) {
	var device *Device
	err := p.withMemory(modeRead, func(_ *node, mem capi.Mem) error {
		if device = deviceHandle(capi.CPUDevice()); !mem.Host {
			device = deviceHandle(mem.Buffer.Type().Device())
		}
		return nil
	})
	if err == nil && s.backends[device] == nil {
		s.backends[device], err = device.Init("")
	}
	return s.backends[device], err
}

func (s *staticStepper) step(o *Optimizer, gradOf func(*Tensor) (*node, error)) error {
	c := s.scratch
	if err := c.Reset(); err != nil {
		return err
	}
	// Only the optimizer, which is locked, can reach this context.
	changes, err := o.plan(c, gradOf, s.backendFor)
	if err != nil {
		return err
	}
	for _, ch := range changes {
		g, err := c.newGraph(ch.writers, func(n *node) bool { return n.ctx != c })
		if err != nil {
			return err
		}
		for _, n := range g.tensors {
			if n.ctx == c && n.root == n && n.constant == nil { // a contiguous copy of a gradient
				if err := n.moveTo(ch.home.memory); err != nil {
					return err
				}
			}
		}
		if err := ch.home.compute(context.Background(), g, true); err != nil {
			return err
		}
	}
	return nil
}
