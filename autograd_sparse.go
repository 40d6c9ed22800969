package ggml

import "github.com/ggml/ggml/internal/ops"

// These ops are each other's gradients, so derivatives of any order exist, and
// none but ToDense's touches rows x cols elements.
func init() {
	addRules(ruleSet{
		ops.FnSpMM:       spmmRule,
		ops.FnSDDMM:      sddmmRule,
		ops.FnGather:     func(p *pullback, _ int) *Tensor { return p.gather(p.g(), p.node.in[1].indices.permutation.inverted()) },
		ops.FnCSRToDense: func(p *pullback, _ int) *Tensor { return p.csrSample(p.pattern(1), p.g()) },
		ops.FnCSRSample:  func(p *pullback, _ int) *Tensor { return p.csrToDense(p.pattern(1), p.g()) },
	})
}

// pattern returns the pattern whose row pointers are operand i.
func (p *pullback) pattern(i int) *pattern { return p.node.in[i].indices.pattern }

func spmmRule(p *pullback, i int) *Tensor {
	const values, rowPtr, x, order = 0, 1, 3, 4
	pattern := p.pattern(rowPtr)
	if p.node.in[order] != nil { // the node is a transposedProduct, and its values belong to the other pattern
		if i == values {
			return p.sddmm(pattern.flipped, p.in(x), p.g())
		}
		return p.spmm(pattern.flipped, p.in(values), nil, p.g())
	}
	if i == values {
		return p.sddmm(pattern, p.g(), p.in(x))
	}
	return p.transposedProduct(pattern, p.in(values), p.g())
}

func sddmmRule(p *pullback, i int) *Tensor {
	const rowPtr, a, b = 0, 2, 3
	if i == a {
		return p.spmm(p.pattern(rowPtr), p.g(), nil, p.in(b))
	}
	return p.transposedProduct(p.pattern(rowPtr), p.g(), p.in(a))
}

// transposedProduct multiplies x by the transpose of a matrix, reading its values where they are.
func (c *Context) transposedProduct(p *pattern, values, x *Tensor) *Tensor {
	transposed, err := p.transposed()
	if err != nil {
		return c.fail(err)
	}
	return c.spmm(transposed, values, transposed.fromTransposed(), x)
}
