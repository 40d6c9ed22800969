package plan

import (
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/capi"
)

// function is a unary function with its arguments. The zero value is the identity.
type function struct {
	kind kernels.Unary
	s, t float32
}

// term is a function of a tensor or, if that is absent, of zero.
type term struct {
	of Tensor
	fn function
}

// mapping is dst = then(a op b), or then(a) if b is absent.
type mapping struct {
	dst  Tensor
	a, b term
	op   kernels.Binary
	then function
}

func unary(kind kernels.Unary) rule {
	return func(p *planner, n *Node) bool {
		return p.mapNode(n, mapping{a: term{n.Src[0], function{kind: kind}}})
	}
}

func unaryWithArgs(kind kernels.Unary) rule {
	return func(p *planner, n *Node) bool {
		return p.mapNode(n, mapping{a: term{n.Src[0], function{kind, n.floatParam(0), n.floatParam(1)}}})
	}
}

func binary(op kernels.Binary) rule {
	return func(p *planner, n *Node) bool {
		return p.mapNode(n, mapping{a: term{of: n.Src[0]}, op: op, b: term{of: n.Src[1]}})
	}
}

// gated plans a GLU, whose two inputs are separate tensors or the halves of each row.
func gated(gate, linear kernels.Unary) rule {
	return func(p *planner, n *Node) bool {
		a, b := n.Src[0], n.Src[1]
		if half := n.Ne[0]; !b.present() {
			swapped := flag(n.intParam(1) != 0)
			a, b = a.slice(0, swapped*half, half), a.slice(0, (1-swapped)*half, half)
		}
		alpha, limit := n.floatParam(2), n.floatParam(3)
		return p.mapNode(n, mapping{a: term{a, function{gate, alpha, limit}}, op: kernels.Mul, b: term{b, function{linear, alpha, limit}}})
	}
}

func siluBack(p *planner, n *Node) bool {
	return p.mapNode(n, mapping{a: term{of: n.Src[0]}, op: kernels.Mul, b: term{n.Src[1], function{kind: kernels.SiluSlope}}})
}

func constant(value float32) term { return term{fn: function{kernels.Affine, 0, value}} }

func fill(p *planner, n *Node) bool { return p.mapNode(n, mapping{a: constant(n.floatParam(0))}) }

func (p *planner) zero(dst Tensor) { p.emit(mapping{dst: dst}) }

// mapNode plans a node that is one mapping, fusing it with its neighbours where it can.
func (p *planner) mapNode(n *Node, m mapping) bool {
	m.dst = Tensor{capi.Desc{Type: n.Type, Ne: n.Ne, Nb: n.Nb}, n.Addr}
	if !m.dst.floating() || !m.a.of.floating() || !m.b.of.floating() {
		return false
	}
	if p.held != nil && m.absorb(*p.held) {
		p.held = nil
	}
	p.release()
	if n.Fusible && n.Type == capi.F32 {
		p.held = &m
	} else {
		p.emit(m)
	}
	return true
}

// release plans the held mapping after all.
func (p *planner) release() {
	if held := p.held; held != nil {
		p.held = nil
		p.emit(*held)
	}
}

// absorb makes m compute its operand earlier.dst on the fly, if the kernel can.
func (m *mapping) absorb(earlier mapping) bool {
	// An allocator may have given m the memory of earlier's operands, which were dead by then.
	for _, operand := range []Tensor{earlier.a.of, earlier.b.of} {
		if operand != m.dst && operand.extent().overlaps(m.dst.extent()) {
			return false
		}
	}
	if earlier.then.kind != kernels.Identity {
		return false
	}
	single := !earlier.b.of.present()
	switch {
	case m.a.of == earlier.dst && single && m.a.fn.kind == kernels.Identity:
		m.a = earlier.a
	case m.a.of == earlier.dst && !m.b.of.present():
		earlier.dst, earlier.then = m.dst, m.a.fn
		*m = earlier
	case m.b.of == earlier.dst && single && m.b.fn.kind == kernels.Identity && earlier.a.of.present():
		m.b = earlier.a
	default:
		return false
	}
	return true
}

func (p *planner) emit(m mapping) {
	dst, a, b := m.dst, m.a.of, m.b.of
	flat := func(t Tensor) bool { return t.Len() <= 1 || t.Ne == dst.Ne && t.Contiguous() }
	if flat(dst) && flat(a) && flat(b) {
		for _, t := range []*Tensor{&dst, &a, &b} {
			if t.present() {
				*t = t.reshaped(t.Len())
			}
		}
	}
	wide := func(t Tensor) bool { return !t.present() || t.inPacks() || t.Type == capi.F32 && t.Ne[0] == 1 }
	var s *Step
	if dst.inPacks() && wide(a) && wide(b) {
		s = p.spread("map4", dst.Len()/4, dst, a, b)
		for _, t := range []*kernels.Tensor{&s.Args.Dst, &s.Args.Src[0], &s.Args.Src[1]} {
			t.Nb[0] = 0
			if t.Ne[0] > 1 {
				t.Ne[0], t.Count, t.Nb[0] = t.Ne[0]/4, t.Count/4, 16
			}
		}
	} else {
		s = p.spread("map1", dst.Len(), dst, a, b)
	}
	f, g, h := m.a.fn, m.b.fn, m.then
	s.ints(int(f.kind), int(g.kind), int(h.kind), int(m.op)).floats(f.s, f.t, g.s, g.t, h.s, h.t)
}

func arange(p *planner, n *Node) bool {
	p.spread("arange", n.Len(), n.Tensor).floats(n.floatParam(0), n.floatParam(2))
	return n.dense()
}

func diagMask(value float32) rule {
	return func(p *planner, n *Node) bool {
		p.spread("diag_mask", n.Len(), n.Tensor, n.Src[0]).ints(n.intParam(0)).floats(value)
		return n.Type == capi.F32
	}
}

func dropout(p *planner, n *Node) bool {
	p.spread("dropout", n.Len(), n.Tensor, n.Src[:2]...).floats(n.floatParam(customArgs))
	return true
}

// optimizerStep plans an update whose operands are the parameter, its gradient, its moments and the settings.
func optimizerStep(kernel string, moments int) rule {
	return func(p *planner, n *Node) bool {
		operands := n.Src[:3+moments]
		s := p.spread(kernel, n.Len(), operands[0], operands[1:]...)
		for i := range moments {
			s.writes[1+i] = operands[2+i].extent()
		}
		return all(Tensor.dense, operands...)
	}
}

func all(test func(Tensor) bool, tensors ...Tensor) bool {
	for _, t := range tensors {
		if !test(t) {
			return false
		}
	}
	return true
}
