package sweep

import (
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/test/opcases"
)

// A Kind is a family of cases, and a row of the summary.
type Kind string

// The kinds.
const (
	Products     Kind = "Products"
	Convolutions Kind = "Convolutions"
	Windows      Kind = "Pooling, patches and resizing"
	Attention    Kind = "Attention"
	Copies       Kind = "Copies, casts and row lookups"
	Quantizers   Kind = "Quantizers"
	Others       Kind = "Elementwise ops, reductions and the rest"
)

// Kinds lists the kinds in the summary's order.
var Kinds = []Kind{Products, Convolutions, Windows, Attention, Copies, Quantizers, Others}

// Goal is the least that native ggml's time divided by ours should be.
func (k Kind) Goal() float64 {
	if k == Products || k == Convolutions {
		return 1
	}
	return 0.9
}

func kindOf(fn ops.Fn) Kind {
	switch op := fn.Op(); {
	case op == ops.OpMulMat || op == ops.OpMulMatID || op == ops.OpOutProd:
		return Products
	case strings.HasPrefix(op.Name(), "CONV"):
		return Convolutions
	case strings.HasPrefix(op.Name(), "POOL") || strings.HasPrefix(op.Name(), "IM2COL") || op == ops.OpUpscale:
		return Windows
	case op == ops.OpFlashAttnExt:
		return Attention
	case slices.Contains([]ops.Op{ops.OpCpy, ops.OpCont, ops.OpDup, ops.OpGetRows, ops.OpSetRows}, op):
		return Copies
	}
	return Others
}

// A size is the shapes of the small cases, or of the large ones. Rows hold whole blocks of every type.
type size struct {
	large         bool
	tensor, image [4]int
	depth         int         // of a product
	rows          map[int]int // of a product's weights, by its columns
	keys, queries int
}

var sizes = []size{
	{
		tensor: [4]int{256, 4, 2, 1}, image: [4]int{14, 14, 8, 1},
		depth: 256, rows: map[int]int{1: 64, 4: 64, 64: 64, 512: 32}, keys: 32, queries: 8,
	},
	{
		large: true, tensor: [4]int{512, 64, 4, 1}, image: [4]int{56, 56, 32, 1},
		depth: 2048, rows: map[int]int{1: 2048, 4: 1024, 64: 256, 512: 64}, keys: 512, queries: 32,
	},
}

const attentionMask = 3 // which operand it is

// calls returns the calls of package opcases, but for the ops whose speed depends on their proportions.
func (s size) calls() []opcases.Case {
	own := slices.Concat(s.products(), s.convolutions(), s.attention(), s.conversions())
	calls := slices.Clone(own)
	for _, ne := range [][4]int{s.tensor, s.image} {
		for _, call := range opcases.OfShape(ne) {
			kind := kindOf(call.Fn)
			onImages := kind == Windows || kind == Convolutions
			replaced := slices.ContainsFunc(own, func(c opcases.Case) bool { return c.Fn == call.Fn })
			if Timed(call.Fn) && !replaced && onImages == (ne == s.image) {
				calls = append(calls, call)
			}
		}
	}
	return calls
}

func call(fn ops.Fn, args ops.Args, in ...opcases.Operand) opcases.Case {
	return opcases.Case{Fn: fn, Args: args, In: in}
}

func (s size) products() (calls []opcases.Case) {
	const experts, used = 4, 2
	shaped := opcases.Shaped
	for _, n := range []int{1, 4, 64, 512} {
		k, m := s.depth, s.rows[n]
		calls = append(calls,
			call(ops.FnMulMat, ops.Args{}, shaped(k, m), shaped(k, n)),
			call(ops.FnMulMatID, ops.Args{}, shaped(k, m/used, experts), shaped(k, 1, n), opcases.Counting(experts, used, n)),
			call(ops.FnOutProd, ops.Args{}, shaped(max(k/4, 256), m/4), shaped(n, m/4)))
	}
	return calls
}

func (s size) convolutions() []opcases.Case {
	shaped, x, channels := opcases.Shaped, opcases.Shaped(s.image[:]...), s.image[2]
	return []opcases.Case{
		call(ops.FnConv2DDirect, ops.Args{Ints: ops.Ints{1, 1, 1, 1, 1, 1}}, shaped(3, 3, channels, channels), x),
		call(ops.FnConv2DDirect, ops.Args{Ints: ops.Ints{2, 2, 2, 2, 2, 2}}, shaped(3, 3, channels, channels), x),
		call(ops.FnConv2DDirect, ops.Args{Ints: ops.Ints{1, 1, 0, 0, 1, 1}}, shaped(1, 1, channels, channels), x),
		call(ops.FnConvTranspose1D, ops.Args{Ints: ops.Ints{2, 0, 1}}, shaped(4, channels, 2*channels), shaped(8*s.image[0], 2*channels)),
	}
}

// attention has four heads of queries for each of keys, as language models do.
func (s size) attention() (calls []opcases.Case) {
	shaped := opcases.Shaped
	for _, head := range []int{64, 256} {
		cache := shaped(head, s.keys*64/head, 2)
		for _, n := range []int{1, s.queries} {
			calls = append(calls, call(ops.FnFlashAttnExt, ops.Args{Floats: ops.Floats{0.125}}, shaped(head, n, 8), cache, cache, shaped(cache.Ne[1], n)))
		}
	}
	// With position biases and capped logits.
	cache := shaped(64, s.keys, 2)
	return append(calls, call(ops.FnFlashAttnExt, ops.Args{Floats: ops.Floats{0.125, 8, 30}}, shaped(64, s.queries, 2), cache, cache, shaped(s.keys, s.queries)))
}

func (s size) conversions() []opcases.Case {
	w, m, p := s.tensor[0], s.tensor[1], s.tensor[2]
	x := opcases.Shaped(w, m, p)
	calls := []opcases.Case{call(ops.FnGetRows, ops.Args{}, x, opcases.Counting(m, m, p))}
	for _, to := range types() {
		calls = append(calls, call(ops.FnCast, ops.Args{Ints: ops.Ints{int(to)}}, x))
	}
	return calls
}

// quantizedRows is fewer for the types that search a lattice, which takes a thousand times as long as rounding.
func (s size) quantizedRows(t capi.Type) int {
	rows := s.tensor[1]
	if strings.HasPrefix(t.String(), "iq") {
		rows /= 4
	}
	return rows
}
