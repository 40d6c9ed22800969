package plain

import (
	"math"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Unary applies a function to each element, and keeps the type.
type Unary struct {
	Op string // the operator's name, or GeluTanh for Gelu's approximation
	// Alpha and Beta are the attributes of those names, Selu's alpha and gamma, or Shrink's lambd and bias.
	Alpha, Beta float64
}

// unaryParameters names the attributes behind Alpha and Beta, and gives their defaults.
var unaryParameters = map[string][]struct {
	name      string
	otherwise float32
}{
	"Affine":          {{"alpha", 1}, {"beta", 0}},
	"Celu":            {{"alpha", 1}},
	"Elu":             {{"alpha", 1}},
	"HardSigmoid":     {{"alpha", 0.2}, {"beta", 0.5}},
	"LeakyRelu":       {{"alpha", 0.01}},
	"ScaledTanh":      {{"alpha", 1}, {"beta", 1}},
	"Selu":            {{"alpha", 1.67326319}, {"gamma", 1.05070102}},
	"Shrink":          {{"lambd", 0.5}, {"bias", 0}},
	"Swish":           {{"alpha", 1}},
	"ThresholdedRelu": {{"alpha", 1}},
}

func parseUnary(a *attributes) resolver {
	var parameters [2]float64
	for i, p := range unaryParameters[a.node.Op] {
		parameters[i] = a.float(p.name, p.otherwise)
	}
	m := Unary{a.node.Op, parameters[0], parameters[1]}
	if m.Op == "Gelu" && a.choice("approximate", "none", "tanh") == "tanh" {
		m.Op = "GeluTanh"
	}
	return func(operands) Meaning { return m }
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func either(condition bool, a, b float64) float64 {
	if condition {
		return a
	}
	return b
}

var unaryFunctions = map[string]func(float64) float64{
	"Abs": math.Abs, "Acos": math.Acos, "Acosh": math.Acosh, "Asin": math.Asin, "Asinh": math.Asinh,
	"Atan": math.Atan, "Atanh": math.Atanh, "Ceil": math.Ceil, "Cos": math.Cos, "Cosh": math.Cosh,
	"Erf": math.Erf, "Exp": math.Exp, "Floor": math.Floor, "Log": math.Log, "Round": math.RoundToEven,
	"Sigmoid": sigmoid, "Sin": math.Sin, "Sinh": math.Sinh, "Softplus": softplus, "Sqrt": math.Sqrt,
	"Tan": math.Tan, "Tanh": math.Tanh,

	"Gelu":       func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
	"GeluTanh":   func(x float64) float64 { return x * sigmoid(2*math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x)) },
	"HardSwish":  func(x float64) float64 { return x * min(max(x/6+0.5, 0), 1) },
	"Mish":       func(x float64) float64 { return x * math.Tanh(softplus(x)) },
	"Reciprocal": func(x float64) float64 { return 1 / x },
	"Relu":       func(x float64) float64 { return max(x, 0) },
	"Softsign":   func(x float64) float64 { return x / (1 + math.Abs(x)) },
}

func (m Unary) function() func(float64) float64 {
	alpha, beta := m.Alpha, m.Beta
	switch m.Op {
	case "Affine":
		return func(x float64) float64 { return alpha*x + beta }
	case "Celu":
		return func(x float64) float64 { return max(x, 0) + min(alpha*math.Expm1(x/alpha), 0) }
	case "Elu":
		return func(x float64) float64 { return either(x < 0, alpha*math.Expm1(x), x) }
	case "HardSigmoid":
		return func(x float64) float64 { return min(max(alpha*x+beta, 0), 1) }
	case "LeakyRelu":
		return func(x float64) float64 { return either(x < 0, alpha*x, x) }
	case "ScaledTanh":
		return func(x float64) float64 { return alpha * math.Tanh(beta*x) }
	case "Selu":
		return func(x float64) float64 { return beta * either(x > 0, x, alpha*math.Expm1(x)) }
	case "Shrink":
		return func(x float64) float64 { return either(x < -alpha, x+beta, either(x > alpha, x-beta, 0)) }
	case "Swish":
		return func(x float64) float64 { return x * sigmoid(alpha*x) }
	case "ThresholdedRelu":
		return func(x float64) float64 { return either(x > alpha, x, 0) }
	}
	return unaryFunctions[m.Op]
}

func (m Unary) run(c *call) results {
	x := c.in[0]
	switch m.Op {
	case "Abs", "Neg", "Relu", "Sign":
		w := wide(x)
		out := newArray(w.Type(), x.Shape()...)
		arithmeticOf(w).unary(m.Op, out, w)
		return one(cast(out, x.Type()))
	case "Not":
		return one(c.binary("Equal", x, constant(0, array.Bool)))
	case "BitwiseNot":
		return one(c.binary("Xor", x, cast(array.Scalar[int64](-1), x.Type())))
	}
	return one(c.apply(m.function(), x))
}

// apply returns f of each element, in the same type.
func (c *call) apply(f func(float64) float64, x *array.Array) *array.Array {
	if x.Type() == array.Float32 {
		return applyAs[float32](c, f, x)
	}
	return cast(applyAs[float64](c, f, x), x.Type())
}

func applyAs[T array.Float](c *call, f func(float64) float64, x *array.Array) *array.Array {
	out, y := zeros[T](x.Shape()...)
	for i, v := range as[T](x) {
		y[i] = T(f(float64(v)))
		c.tick(1)
	}
	return out
}

func (loops[T]) unary(op string, out, x *array.Array) {
	y, in := array.Data[T](out), array.Data[T](x)
	switch op {
	case "Abs":
		for i, v := range in {
			if y[i] = v; v <= 0 {
				y[i] = 0 - v // so that -0 becomes 0
			}
		}
	case "Neg":
		for i, v := range in {
			y[i] = -v
		}
	case "Relu":
		for i, v := range in {
			y[i] = max(v, 0)
		}
	case "Sign":
		for i, v := range in {
			if y[i] = v; v > 0 || v < 0 {
				y[i] = T(bit(v > 0)) - T(bit(v < 0))
			}
		}
	}
}

func (c *call) test(is func(float64) bool) results {
	out := newArray(array.Bool, c.in[0].Shape()...)
	for i, v := range as[float64](c.in[0]) {
		out.Bytes()[i] = bit(is(v))
	}
	return one(out)
}

// NaNTest is IsNaN.
type NaNTest struct{}

func (NaNTest) run(c *call) results { return c.test(math.IsNaN) }

func parseIsNaN(*attributes) resolver { return func(operands) Meaning { return NaNTest{} } }

func parseIsInf(a *attributes) resolver {
	negative, positive := a.flag("detect_negative", true), a.flag("detect_positive", true)
	return direct(func(c *call) results {
		return c.test(func(x float64) bool { return negative && math.IsInf(x, -1) || positive && math.IsInf(x, 1) })
	})
}

// Cast converts its first operand, as [array.Cast] does.
type Cast struct{ To array.Type }

func (m Cast) run(c *call) results { return one(cast(c.in[0], m.To)) }

func parseCast(a *attributes) resolver {
	a.ignore("saturate", "round_mode") // they concern 8-bit floats
	if a.node.Op == "CastLike" {
		return func(in operands) Meaning { return Cast{in[1].Type()} }
	}
	m := Cast{a.elementType("to", array.Undefined)}
	checkHeld(m.To)
	return func(operands) Meaning { return m }
}

func parseBitCast(a *attributes) resolver {
	to := a.elementType("to", array.Undefined)
	checkHeld(to)
	return direct(func(c *call) results {
		x := c.in[0]
		if x.Type().Size() != to.Size() {
			failf(fault.ErrType, "%v has another width", to)
		}
		if to == array.Bool {
			return one(cast(x.Reinterpret(array.Uint8), to))
		}
		return one(x.Reinterpret(to))
	})
}
