package cuda_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/ggml/ggml"
)

type ctx = ggml.Context

// like makes a contiguous F32 leaf of x's shape.
func (m *maker) like(x tensor) tensor {
	shape := x.Shape()
	return m.f32(shape[:]...)
}

func TestUnaryOps(t *testing.T) {
	s := newSuite(t)
	sweepAll := func(tolerance float64, ops map[string]func(*ctx, tensor) tensor) {
		for name, op := range ops {
			s.sweep(name, tolerance, func(m *maker, x tensor) tensor { return op(m.Context, x) })
		}
	}
	sweepAll(tight, map[string]func(*ctx, tensor) tensor{
		"Abs": (*ctx).Abs, "Sgn": (*ctx).Sgn, "Neg": (*ctx).Neg, "Step": (*ctx).Step, "Tanh": (*ctx).Tanh, "Elu": (*ctx).Elu,
		"Relu": (*ctx).Relu, "ReluInplace": (*ctx).ReluInplace, "Sigmoid": (*ctx).Sigmoid, "GeluErf": (*ctx).GeluErf,
		"Silu": (*ctx).Silu, "Hardswish": (*ctx).Hardswish, "Hardsigmoid": (*ctx).Hardsigmoid, "Exp": (*ctx).Exp,
		"Softplus": (*ctx).Softplus, "Floor": (*ctx).Floor, "Ceil": (*ctx).Ceil, "Round": (*ctx).Round, "Sqr": (*ctx).Sqr,
		"Sqrt": (*ctx).Sqrt, "Log": (*ctx).Log, "Sin": (*ctx).Sin, "Cos": (*ctx).Cos, "Reglu": (*ctx).Reglu, "Swiglu": (*ctx).Swiglu,
		"ScaleBias": func(c *ctx, x tensor) tensor { return c.ScaleBias(x, -1.5, 0.25) },
		"Clamp":     func(c *ctx, x tensor) tensor { return c.Clamp(x, -0.5, 1) },
		"LeakyRelu": func(c *ctx, x tensor) tensor { return c.LeakyRelu(x, 0.1, false) },
		"Fill":      func(c *ctx, x tensor) tensor { return c.Fill(x, 3) },
		"SiluBack":  func(c *ctx, x tensor) tensor { return c.SiluBack(c.Neg(x), x) },
		"SwigluOai": func(c *ctx, x tensor) tensor { return c.SwigluOai(x, c.Neg(x), 1.7, 1.5) },
		"Swapped":   func(c *ctx, x tensor) tensor { return c.Glu(x, ggml.GluOpGegluErf, true) },
		"Split":     func(c *ctx, x tensor) tensor { return c.SwigluSplit(x, c.Sqr(x)) },
	})
	// The CPU looks these up in F16 tables.
	sweepAll(halfish, map[string]func(*ctx, tensor) tensor{
		"Gelu": (*ctx).Gelu, "GeluQuick": (*ctx).GeluQuick, "Geglu": (*ctx).Geglu, "GegluQuick": (*ctx).GegluQuick,
	})
}

func TestBinaryOps(t *testing.T) {
	s := newSuite(t)
	for name, op := range map[string]func(*ctx, tensor, tensor) tensor{
		"Add": (*ctx).Add, "Sub": (*ctx).Sub, "Mul": (*ctx).Mul, "Div": (*ctx).Div, "AddInplace": (*ctx).AddInplace,
	} {
		s.sweep(name, tight, func(m *maker, x tensor) tensor { return op(m.Context, x, m.like(x)) })
		s.sweep(name+"/second", tight, func(m *maker, x tensor) tensor {
			ne := x.Shape()
			return op(m.Context, m.typed(x.Type(), ne[:]...), x)
		})
		for _, ne := range [][]int{{1}, {24}, {8}, {3, 2}, {1, 6}, {1, 1, 4}, {24, 1, 2, 2}} {
			s.one(fmt.Sprint(name, "/broadcast", ne), tight, func(m *maker) tensor { return op(m.Context, m.f32(24, 6, 4, 2), m.f32(ne...)) })
		}
	}
	s.sweep("Add1", tight, func(m *maker, x tensor) tensor { return m.Add1(x, m.f32(1)) })
}

func TestFusedChains(t *testing.T) {
	s := newSuite(t)
	for name, chain := range map[string]func(m *maker, x, y tensor) tensor{
		"bias and relu":    func(m *maker, x, _ tensor) tensor { return m.Relu(m.Add(x, m.f32(12))) },
		"relu gradient":    func(m *maker, x, y tensor) tensor { return m.Mul(x, m.Step(y)) },
		"both operands":    func(m *maker, x, y tensor) tensor { return m.Tanh(m.Sub(m.Exp(x), m.Sqr(y))) },
		"long":             func(m *maker, x, _ tensor) tensor { return m.Sin(m.Scale(m.Cos(m.Neg(m.Abs(x))), 3)) },
		"used twice":       func(m *maker, x, _ tensor) tensor { e := m.Exp(x); return m.Mul(e, e) },
		"repeated operand": func(m *maker, x, _ tensor) tensor { return m.Div(x, m.Repeat(m.Exp(m.f32(1, 7)), x)) },
		"repeated result":  func(m *maker, x, _ tensor) tensor { return m.Repeat(m.Add(m.f32(4, 7), m.f32(2)), x) },
		"constant":         func(m *maker, x, y tensor) tensor { return m.Sub(m.Fill(x, 2), m.Mul(y, m.Fill(y, 3))) },
		"only a shape": func(m *maker, x, y tensor) tensor {
			e := m.Exp(x)
			return m.Add(m.Fill(m.Sum(m.Mul(e, y)), 2), m.Sum(e))
		},
		"reused memory": func(m *maker, x, y tensor) tensor { return m.Add(m.Repeat(m.SumRows(m.Mul(x, y)), x), y) },
	} {
		s.one(name, tight, func(m *maker) tensor { return chain(m, m.f32(12, 7), m.f32(12, 7)) })
	}
}

func TestCopies(t *testing.T) {
	s := newSuite(t)
	for name, op := range map[string]func(m *maker, x tensor) tensor{
		"Cont":     func(m *maker, x tensor) tensor { return m.Cont(x) },
		"Cont4D":   func(m *maker, x tensor) tensor { return m.Cont4D(x, 2, x.Nelements()/2, 1, 1) },
		"Cpy":      func(m *maker, x tensor) tensor { return m.Cpy(m.like(x), x) },
		"Repeat":   func(m *maker, x tensor) tensor { n := x.Shape(); return m.Repeat4D(x, 2*n[0], n[1], 3*n[2], n[3]) },
		"Concat0":  func(m *maker, x tensor) tensor { return m.Concat(x, m.Neg(x), 0) },
		"Concat2":  func(m *maker, x tensor) tensor { return m.Concat(m.Neg(x), x, 2) },
		"Pad":      func(m *maker, x tensor) tensor { return m.PadExt(x, 1, 2, 0, 3, 2, 0, 1, 1) },
		"Set":      func(m *maker, x tensor) tensor { return m.Set(m.f32(300, 6, 4, 3), x, 1200, 7200, 28800, 1204) },
		"Acc":      func(m *maker, x tensor) tensor { return m.Acc(m.f32(300, 6, 4, 3), x, 1200, 7200, 28800, 1204) },
		"MaskInf":  func(m *maker, x tensor) tensor { return m.DiagMaskInf(x, 1) },
		"MaskZero": func(m *maker, x tensor) tensor { return m.DiagMaskZero(x, 0) },
		"GetRows":  func(m *maker, x tensor) tensor { n := x.Shape(); return m.GetRows(x, m.indices(n[1], 9, n[2], n[3])) },
		"SetRows": func(m *maker, x tensor) tensor {
			n := x.Shape()
			return m.SetRows(x, m.f32(n[0], 2, n[2], n[3]), m.ints([]int32{3, 1}, 2))
		},
	} {
		s.sweep(name, tight, op)
	}
	for to := range floatTolerance {
		s.sweep("Cast to "+to.String(), tight, func(m *maker, x tensor) tensor { return m.Cast(x, to) })
	}
	s.one("Cast to I32", 0, func(m *maker) tensor { return m.Cast(m.Scale(m.f32(9, 3), 50), ggml.TypeI32) })
	s.one("Cast from I32", 0, func(m *maker) tensor { return m.Cast(m.indices(1000, 9, 3), ggml.TypeF32) })
	s.one("Cont of I32", 0, func(m *maker) tensor { return m.Cont(m.Transpose(m.indices(math.MaxInt32, 9, 3))) })
	s.one("GetRows of I32", 0, func(m *maker) tensor { return m.GetRows(m.indices(math.MaxInt32, 9, 3), m.indices(3, 5)) })
	s.one("Arange", tight, func(m *maker) tensor { return m.Arange(-3, 400, 0.7) })
	s.one("GetRowsBack", tight, func(m *maker) tensor { return m.GetRowsBack(m.f32(70, 300), m.indices(40, 300), m.f32(70, 50)) })
	// Whole numbers, since so many rows are added in no fixed order.
	s.one("GetRowsBack of many", 0, func(m *maker) tensor {
		return m.GetRowsBack(m.Round(m.f32(3, 70000)), m.indices(40, 70000), m.f32(3, 50))
	})
}

func TestReductions(t *testing.T) {
	s := newSuite(t)
	ops := map[string]func(m *maker, x tensor) tensor{
		"SumRows":     func(m *maker, x tensor) tensor { return m.SumRows(x) },
		"Mean":        func(m *maker, x tensor) tensor { return m.Mean(x) },
		"Norm":        func(m *maker, x tensor) tensor { return m.Norm(x, 1e-5) },
		"RMSNorm":     func(m *maker, x tensor) tensor { return m.RMSNorm(x, 1e-5) },
		"L2Norm":      func(m *maker, x tensor) tensor { return m.L2Norm(x, 1e-5) },
		"GroupNorm":   func(m *maker, x tensor) tensor { return m.GroupNorm(x, x.Shape()[2], 1e-5) },
		"RMSNormBack": func(m *maker, x tensor) tensor { return m.RMSNormBack(m.like(x), x, 1e-5) },
		"SoftMax":     func(m *maker, x tensor) tensor { return m.SoftMax(x) },
		"SoftMaxBack": func(m *maker, x tensor) tensor { return m.SoftMaxExtBack(m.like(x), m.SoftMax(x), 0.5, 0) },
		"Loss":        func(m *maker, x tensor) tensor { return m.CrossEntropyLoss(x, m.SoftMax(m.like(x))) },
		"RepeatBack":  func(m *maker, x tensor) tensor { return m.RepeatBack(x, m.f32(x.Shape()[0]/2, 1, x.Shape()[2])) },
	}
	for name, op := range ops {
		s.sweep(name, tight, op)
		for _, ne := range [][]int{{50000, 3}, {10, 3000}} {
			s.one(fmt.Sprint(name, ne), 10*tight, func(m *maker) tensor { return op(m, m.f32(ne...)) })
		}
	}
	s.one("Loss with a masked class", tight, func(m *maker) tensor {
		logits, labels := m.holding(ggml.TypeF32, []float32{1, 2, float32(math.Inf(-1))}, 3), m.holding(ggml.TypeF32, []float32{0, 1, 0}, 3)
		if m.reference { // ggml's own kernel gives NaN
			logits, labels = m.View1D(logits, 2, 0), m.View1D(labels, 2, 0)
		}
		return m.CrossEntropyLoss(logits, labels)
	})
	s.sweep("Sum", tight, func(m *maker, x tensor) tensor { return m.Sum(m.Abs(x)) })
	s.one("Sum of many", tight, func(m *maker) tensor { return m.Sum(m.Sqr(m.f32(1000, 700))) })
	s.one("bias of images", 10*tight, func(m *maker) tensor { return m.RepeatBack(m.f32(28, 28, 8, 64), m.f32(1, 1, 8)) })
	for _, width := range []int{1, 10, 5000} {
		s.one(fmt.Sprint("Argmax with ties ", width), 0, func(m *maker) tensor { return m.Argmax(m.Round(m.f32(width, 33))) })
		s.one(fmt.Sprint("CountEqual ", width), 0, func(m *maker) tensor { return m.CountEqual(m.indices(3, width, 2), m.indices(3, width, 2)) })
	}
}

var quantized = []ggml.Type{ggml.TypeQ4_0, ggml.TypeQ8_0, ggml.TypeQ4_K, ggml.TypeQ6_K}

func TestProducts(t *testing.T) {
	s := newSuite(t)
	for _, n := range []int{1, 3, 19} {
		s.sweep(fmt.Sprint("MulMat by ", n), tight, func(m *maker, a tensor) tensor {
			ne := a.Shape()
			return m.MulMat(a, m.f32(ne[0], n, 2*ne[2], ne[3]))
		})
		s.sweep(fmt.Sprint("OutProd by ", n), tight, func(m *maker, a tensor) tensor {
			ne := a.Shape()
			return m.OutProd(a, m.f32(n, ne[1], ne[2], 2*ne[3]))
		})
		for _, stored := range quantized {
			s.one(fmt.Sprint("MulMat of ", stored, " by ", n), coarse, func(m *maker) tensor { return m.MulMat(m.typed(stored, 512, 37, 2), m.f32(512, n, 4)) })
		}
	}
	s.sweep("MulMat second", tight, func(m *maker, b tensor) tensor { return m.MulMat(m.typed(b.Type(), b.Shape()[0], 7), b) })
	s.sweep("OutProd second", tight, func(m *maker, b tensor) tensor { return m.OutProd(m.f32(7, b.Shape()[1]), b) })
	s.one("gemv", tight, func(m *maker) tensor { return m.MulMat(m.f32(300, 70), m.f32(300)) })
	s.one("ger", tight, func(m *maker) tensor { return m.OutProd(m.f32(300), m.f32(70)) })
	s.one("empty sum", 0, func(m *maker) tensor { return m.OutProd(m.f32(3, 0), m.f32(4, 0)) })

	for _, stored := range quantized {
		s.one("GetRows of "+stored.String(), tight, func(m *maker) tensor { return m.GetRows(m.typed(stored, 768, 9), m.indices(9, 20)) })
		s.one("Cast of "+stored.String(), tight, func(m *maker) tensor { return m.Cast(m.typed(stored, 512, 3), ggml.TypeF32) })
		s.one("OutProd of "+stored.String(), tight, func(m *maker) tensor { return m.OutProd(m.typed(stored, 256, 9), m.f32(5, 9)) })
		// The CPU quantizes the activations, so the exact check is against the decoded weights.
		s.one("decoded "+stored.String(), 1e-4, func(m *maker) tensor {
			weights, x := m.typed(stored, 512, 37), m.f32(512, 2)
			if m.reference {
				weights = m.Cast(weights, ggml.TypeF32)
			}
			return m.MulMat(weights, x)
		})
	}
}

// causalMask hides from query i the keys after i+keys-queries.
func (m *maker) causalMask(t ggml.Type, keys, queries int) tensor {
	values := m.noise(keys * queries)
	for i := range values {
		if i%keys > i/keys+keys-queries {
			values[i] = float32(math.Inf(-1))
		}
	}
	mask := m.holding(ggml.TypeF32, values, keys, queries)
	return m.Cast(mask, t)
}

func TestAttention(t *testing.T) {
	s := newSuite(t)
	yarn := ggml.RopeParams{NCtxOrig: 64, FreqBase: 500, FreqScale: 0.25, ExtFactor: 1, AttnFactor: 0.9, BetaFast: 32, BetaSlow: 1}
	for _, mode := range []ggml.RopeType{ggml.RopeTypeNorm, ggml.RopeTypeNeox} {
		s.sweep(fmt.Sprint("Rope ", mode), 10*tight, func(m *maker, x tensor) tensor {
			return m.Rope(x, m.indices(50, x.Shape()[2]), x.Shape()[0]-2, mode)
		})
		for name, op := range map[string]func(*ctx, tensor, tensor, tensor, int, ggml.RopeType, ggml.RopeParams) tensor{
			"RopeExt": (*ctx).RopeExt, "RopeExtInplace": (*ctx).RopeExtInplace, "RopeExtBack": (*ctx).RopeExtBack,
		} {
			s.one(fmt.Sprint(name, mode), 10*tight, func(m *maker) tensor {
				return op(m.Context, m.f32(32, 3, 5, 2), m.indices(50, 5), m.Exp(m.f32(16)), 32, mode, yarn)
			})
		}
	}
	for _, stored := range []ggml.Type{ggml.TypeF32, ggml.TypeF16} {
		for _, bias := range []float32{0, 8} {
			s.one(fmt.Sprint("SoftMaxExt ", stored, bias), tight, func(m *maker) tensor {
				return m.SoftMaxExt(m.f32(200, 5, 6, 2), m.causalMask(stored, 200, 5), 0.3, bias)
			})
			// The CPU sums F16 values in F16.
			s.one(fmt.Sprint("FlashAttnExt ", stored, bias), map[ggml.Type]float64{ggml.TypeF32: 10 * tight, ggml.TypeF16: coarse}[stored], func(m *maker) tensor {
				q := m.Permute(m.f32(16, 6, 5, 2), 0, 2, 1, 3)
				return m.FlashAttnExt(q, m.typed(stored, 16, 300, 3, 2), m.typed(stored, 160, 300, 3, 2), m.causalMask(ggml.TypeF16, 300, 5), 0.25, bias, bias/2)
			})
		}
	}
	s.one("FlashAttnExt unmasked", 10*tight, func(m *maker) tensor { return m.FlashAttnExt(m.f32(8, 3), m.f32(8, 7), m.f32(8, 7), nil, 1, 0, 0) })
}

func TestConvolutionAndPooling(t *testing.T) {
	s := newSuite(t)
	for _, w := range [][6]int{{1, 1, 1, 1, 1, 1}, {2, 3, 0, 2, 1, 1}, {1, 2, 3, 1, 2, 3}} {
		for _, batch := range []int{1, 5} {
			s.all(fmt.Sprint("Conv2DDirect", w, batch), tight, func(m *maker) tensors {
				kernel, x := m.f32(3, 2, 4, 6), m.f32(11, 9, 4, batch)
				return m.gradients(m.Conv2DDirect(kernel, x, w[0], w[1], w[2], w[3], w[4], w[5]), kernel, x)
			})
		}
		s.all(fmt.Sprint("Im2col", w), tight, func(m *maker) tensors {
			x := m.f32(11, 9, 4, 2)
			return m.gradients(m.Im2col(m.f32(3, 2, 4, 6), x, w[0], w[1], w[2], w[3], w[4], w[5], true, ggml.TypeF32), x)
		})
		s.all(fmt.Sprint("Conv1D", w), halfish, func(m *maker) tensors {
			kernel, x := m.f32(3, 4, 6), m.f32(11, 4, 2)
			return m.gradients(m.Conv1D(kernel, x, w[0], w[2], w[4]), kernel, x)
		})
		s.one(fmt.Sprint("Conv2D of F16", w), halfish, func(m *maker) tensor {
			return m.Conv2D(m.typed(ggml.TypeF16, 3, 2, 4, 6), m.f32(11, 9, 4, 2), w[0], w[1], w[2], w[3], w[4], w[5])
		})
	}
	s.all("Conv2DDirect in parts", 10*tight, func(m *maker) tensors {
		kernel, x := m.f32(9, 9, 1, 1), m.f32(200, 200, 1, 22)
		return m.gradients(m.Conv2DDirect(kernel, x, 1, 1, 4, 4, 1, 1), kernel, x)
	})
	for _, op := range []ggml.PoolOp{ggml.OpPoolMax, ggml.OpPoolAvg} {
		for _, w := range [][6]int{{2, 2, 2, 2, 0, 0}, {3, 2, 2, 1, 1, 1}} {
			s.sweep(fmt.Sprint("Pool2D", op, w), tight, func(m *maker, x tensor) tensor { return m.Pool2D(x, op, w[0], w[1], w[2], w[3], w[4], w[5]) })
			s.sweep(fmt.Sprint("Pool1D", op, w), tight, func(m *maker, x tensor) tensor { return m.Pool1D(x, op, w[0], w[2], w[4]) })
			s.all(fmt.Sprint("Pool2D gradient with ties", op, w), tight, func(m *maker) tensors {
				x := m.Round(m.f32(11, 9, 3, 2))
				return m.gradients(m.Pool2D(x, op, w[0], w[1], w[2], w[3], w[4], w[5]), x)
			})
		}
	}
}

// The graph is longer than the window within which steps are compared, and has independent branches.
func TestDeepGradientGraph(t *testing.T) {
	newSuite(t).all("residual blocks", 50*tight, func(m *maker) tensors {
		table := m.f32(16, 11)
		h, params := m.GetRows(table, m.indices(11, 24)), tensors{table}
		for range 8 {
			w, gate, bias := m.f32(16, 16), m.f32(16, 16), m.f32(16)
			normed := m.Scale(m.RMSNorm(h, 1e-5), 0.2)
			h = m.Add(h, m.Mul(m.Silu(m.Add(m.MulMat(w, normed), bias)), m.SoftMax(m.MulMat(gate, normed))))
			params = append(params, w, gate, bias)
		}
		return m.gradients(m.CrossEntropyLoss(m.Norm(h, 1e-5), m.SoftMax(m.like(h))), params...)
	})
}
