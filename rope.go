package ggml

import "github.com/ggml/ggml/internal/ops"

// RopeType says which elements of a row a rotary embedding pairs, and how many positions a token has.
type RopeType int

// The modes, which are ggmlR's GGML_ROPE_TYPE_* constants.
const (
	RopeTypeNorm   RopeType = 0  // pairs neighbours
	RopeTypeNeox   RopeType = 2  // pairs element i with i + nDims/2
	RopeTypeMrope  RopeType = 8  // as Neox, with four positions a token: see [Context.RopeMulti]
	RopeTypeVision RopeType = 24 // as Mrope, over the whole row; nDims is half its length
)

// RopeParams holds the frequency settings of a rotary embedding, including
// those of YaRN context extension. Start from [DefaultRopeParams].
type RopeParams struct {
	NCtxOrig   int     // the context length that the model was trained on, for YaRN
	FreqBase   float32 // pair i turns by position * FreqBase^(-2i/nDims)
	FreqScale  float32 // multiplies each position
	ExtFactor  float32 // the share of YaRN's correction; 0 turns it off
	AttnFactor float32 // multiplies the result
	BetaFast   float32 // pairs that turn more often than this within NCtxOrig escape FreqScale
	BetaSlow   float32 // pairs that turn less often than this take it in full
}

// DefaultRopeParams returns the defaults of ggmlR's ggml_rope_ext: base 10000 and no scaling.
func DefaultRopeParams() RopeParams {
	return RopeParams{FreqBase: 10000, FreqScale: 1, AttnFactor: 1, BetaFast: 32, BetaSlow: 1}
}

// Rope applies a rotary position embedding to a (d,heads,tokens,batch). It rotates
// the first nDims elements of each row, in pairs, by angles that grow with the
// token's entry in the I32 vector positions. It is ggmlR's ggml_rope.
func (c *Context) Rope(a, positions *Tensor, nDims int, mode RopeType) *Tensor {
	return c.RopeExt(a, positions, nil, nDims, mode, DefaultRopeParams())
}

// RopeInplace is [Context.Rope] with the result stored in a, of which it returns
// a view. It is ggmlR's ggml_rope_inplace.
func (c *Context) RopeInplace(a, positions *Tensor, nDims int, mode RopeType) *Tensor {
	return c.RopeExtInplace(a, positions, nil, nDims, mode, DefaultRopeParams())
}

// RopeExt is [Context.Rope] with every setting. factors is nil, or an F32 vector
// with a divisor for each pair's frequency. It is ggmlR's ggml_rope_ext.
func (c *Context) RopeExt(a, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRope, a, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeExtInplace is [Context.RopeExt] with the result stored in a, of which it
// returns a view. It is ggmlR's ggml_rope_ext_inplace.
func (c *Context) RopeExtInplace(a, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeInplace, a, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeExtBack rotates the other way, which gives the gradient of [Context.RopeExt]
// from that of its result. It is ggmlR's ggml_rope_ext_back.
func (c *Context) RopeExtBack(grad, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeBack, grad, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeMulti is [Context.RopeExt] for tokens with four coordinates, such as time,
// height and width. positions holds every token's first coordinate, then every
// token's second, and so on; sections says how many pairs follow each. It is
// ggmlR's ggml_rope_multi.
func (c *Context) RopeMulti(a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRope, a, positions, factors, nDims, sections, mode, p)
}

// RopeMultiInplace is [Context.RopeMulti] with the result stored in a, of which it
// returns a view. It is ggmlR's ggml_rope_multi_inplace.
func (c *Context) RopeMultiInplace(a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeInplace, a, positions, factors, nDims, sections, mode, p)
}

func (c *Context) rope(fn ops.Fn, a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	// ggml's kernel reads a factor for the pairs past nDims too, and then drops it.
	if n, pairs := factors.Shape()[0], a.Shape()[0]/2; factors != nil && n >= nDims/2 && n < pairs {
		factors = c.Pad(factors, pairs-n, 0, 0, 0)
	}
	return c.apply(fn, ops.Args{
		Ints:   ops.Ints{nDims, int(mode), p.NCtxOrig, sections[0], sections[1], sections[2], sections[3]},
		Floats: ops.Floats{p.FreqBase, p.FreqScale, p.ExtFactor, p.AttnFactor, p.BetaFast, p.BetaSlow},
	}, a, positions, factors)
}
