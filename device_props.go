package ggml

import (
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// DeviceProps is all that a device says about itself.
type DeviceProps struct {
	Name        string
	Description string
	MemoryFree  int // bytes
	MemoryTotal int // bytes
	Type        DeviceType
	DeviceID    string // such as a PCI address; empty if unknown
	Caps        DeviceCaps
}

// DeviceCaps lists the optional abilities of a device.
type DeviceCaps struct {
	Async             bool // calls can return before their work has run
	HostBuffer        bool // it has pinned host memory
	BufferFromHostPtr bool // it can compute on memory that the host allocated
	Events            bool // see [Device.EventNew]
}

// GetProps describes the device (ggml_backend_dev_get_props).
func (d *Device) GetProps() (DeviceProps, error) {
	if err := d.check(); err != nil {
		return DeviceProps{}, newError(err)
	}
	p := d.device.Props()
	return DeviceProps{
		Name: d.Name(), Description: d.Description(), Type: d.Type(),
		MemoryFree: p.MemoryFree, MemoryTotal: p.MemoryTotal, DeviceID: p.ID,
		Caps: DeviceCaps{p.Async, p.HostBuffer, p.BufferFromHostPtr, p.Events},
	}, nil
}

// Memory returns the bytes of the device's memory (ggml_backend_dev_memory).
// The CPU reports all of the host's as free.
func (d *Device) Memory() (free, total int, err error) {
	p, err := d.GetProps()
	return p.MemoryFree, p.MemoryTotal, err
}

// SupportsBuft reports whether the device can compute on the kind of memory
// that b is (ggml_backend_dev_supports_buft).
func (d *Device) SupportsBuft(b *Buffer) bool { return d.check() == nil && b.all(d.device.CanUse) }

// SupportsOp reports whether the device has a kernel for the op that made t,
// with those operands (ggml_backend_dev_supports_op).
func (d *Device) SupportsOp(t *Tensor) bool { return d.ask(t, capi.Program.Supports) }

// OffloadOp reports whether the op that made t is large enough for the device
// to want it even if its weights must be copied there (ggml_backend_dev_offload_op).
func (d *Device) OffloadOp(t *Tensor) bool { return d.ask(t, capi.Program.Offloads) }

// ask puts a question to d about a program of t's op alone.
func (d *Device) ask(t *Tensor, question func(capi.Program, int, capi.Device) bool) bool {
	var steps []capi.Step
	if d.check() != nil || t.locked(func() error { steps = t.alone(); return nil }) != nil {
		return false
	}
	p, err := capi.NewProgram(steps)
	if err != nil {
		return false
	}
	defer p.Free()
	return question(p, len(steps)-1, d.device)
}

// alone returns a step for each operand of n, as a leaf, and then one for n.
func (n *node) alone() (steps []capi.Step) {
	leaf := func(desc capi.Desc) capi.Step {
		desc.Op = capi.OpNone
		return capi.Step{Desc: desc, Src: [...]int32{-1, -1, -1, -1, -1}, ViewOf: -1}
	}
	last := leaf(n.desc)
	for slot, operand := range n.slots {
		src := n
		if operand != ops.Self {
			if operand < 0 {
				continue
			}
			if src = n.in[operand]; src == nil { // a dynamic context keeps only the value
				return []capi.Step{leaf(n.desc)}
			}
		}
		last.Src[slot] = int32(len(steps))
		steps = append(steps, leaf(src.desc))
	}
	last.Op = n.desc.Op
	return append(steps, last)
}
