package plain

import (
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Elementwise combines operands that broadcast to one shape, from left to right.
type Elementwise struct {
	// Op is the operator's name, but Add for Sum, FMod for Mod with fmod, and
	// ShiftLeft or ShiftRight for BitShift.
	Op       string
	Operands [][]int // the shape as which each operand is read, of the result's rank
	Shape    []int
	Type     array.Type
}

func isComparison(op string) bool {
	return op == "Equal" || strings.HasPrefix(op, "Less") || strings.HasPrefix(op, "Greater")
}

func resolveElementwise(op string, in ...*array.Array) Elementwise {
	m := Elementwise{Op: op, Operands: make([][]int, len(in)), Type: in[0].Type()}
	switch op {
	case "Pow": // the exponent has a type of its own
	case "Where":
		sameType(in[1], in[2])
		m.Type = in[1].Type()
	default:
		sameType(in[0], in[1:]...)
	}
	if isComparison(op) {
		m.Type = array.Bool
	}
	for i, a := range in {
		m.Operands[i] = a.Shape()
	}
	m.Shape = must(array.Broadcast(m.Operands...))
	for i, shape := range m.Operands {
		if len(shape) < len(m.Shape) {
			m.Operands[i] = array.Align(shape, len(m.Shape))
		}
	}
	return m
}

func elementwiseAs(op string) resolver {
	return func(in operands) Meaning { return resolveElementwise(op, in...) }
}

// alignedAt resolves a binary operator whose second operand starts at an axis
// of the first, as it could before opset 7.
func alignedAt(op string, axis int) resolver {
	return func(in operands) Meaning {
		a, b := in[0], in[1]
		if b.Len() > 1 && b.Rank() < a.Rank() {
			after := a.Rank() - b.Rank() - axisOf(axis, a.Rank())
			need(after >= 0, "the second operand does not fit in the first")
			b = b.Reshape(append(b.Shape(), ones(after)...)...)
		}
		return resolveElementwise(op, a, b)
	}
}

func parseElementwise(a *attributes) resolver {
	if a.opset() < 7 {
		if a.ignore("broadcast"); a.has("axis") {
			return alignedAt(a.node.Op, a.int("axis", 0))
		}
	}
	return elementwiseAs(a.node.Op)
}

func parseSum(*attributes) resolver { return elementwiseAs("Add") }

func parsePRelu(a *attributes) resolver {
	if a.opset() < 7 {
		return alignedAt("PRelu", 1)
	}
	return elementwiseAs("PRelu")
}

func parseMod(a *attributes) resolver {
	if a.flag("fmod", false) {
		return elementwiseAs("FMod")
	}
	return elementwiseAs("Mod")
}

func parseBitShift(a *attributes) resolver {
	a.require("direction")
	if a.choice("direction", "LEFT", "RIGHT") == "LEFT" {
		return elementwiseAs("ShiftLeft")
	}
	return elementwiseAs("ShiftRight")
}

func (m Elementwise) run(c *call) results {
	operand := func(i int) *array.Array { return c.in[i].Reshape(m.Operands[i]...) }
	switch m.Op {
	case "Where":
		return one(c.where(operand(0), operand(1), operand(2)))
	case "Pow":
		return one(c.pow(operand(0), operand(1)))
	}
	op, y := m.Op, wide(operand(0))
	if op == "Mean" {
		op = "Add"
	}
	for i := 1; i < len(c.in); i++ {
		y = c.binary(op, y, wide(operand(i)))
	}
	if m.Op == "Mean" {
		y = c.binary("Div", y, constant(len(c.in), y.Type()))
	}
	return one(cast(y, m.Type))
}

// constant returns x as a scalar of type t.
func constant[T int | float64](x T, t array.Type) *array.Array {
	return cast(array.Scalar(float64(x)), t)
}

// binary returns op of two arrays of one type.
func (c *call) binary(op string, a, b *array.Array) *array.Array {
	sameType(a, b)
	t := a.Type()
	a, b = wide(a), wide(b)
	computed := a.Type()
	if isComparison(op) {
		t, computed = array.Bool, array.Bool
	}
	out := newArray(computed, must(array.Broadcast(a.Shape(), b.Shape()))...)
	arithmeticOf(a).binary(c, op, out, a, b)
	return cast(out, t)
}

// pow is exact for two integers.
func (c *call) pow(base, exponent *array.Array) *array.Array {
	t := array.Float64
	if base.Type().IsInteger() && exponent.Type().IsInteger() {
		t = array.Int64
	}
	return cast(c.binary("Pow", cast(base, t), cast(exponent, t)), base.Type())
}

// walkOf returns the walk of out's shape by operands that broadcast to it.
func walkOf(out *array.Array, in ...*array.Array) array.Walk {
	if !slices.ContainsFunc(in, func(a *array.Array) bool { return a.Len() != out.Len() }) {
		return array.Walk{Len: out.Len(), Step: array.Offsets{1, 1, 1}}
	}
	var strides [len(array.Offsets{})][]int
	for i, a := range in {
		strides[i] = array.BroadcastStrides(a.Shape(), out.Rank())
	}
	return array.NewWalk(out.Shape(), strides[:len(in)]...)
}

// binaryLoop combines slices that are at least as long as out.
type binaryLoop[T any] func(out, a, b []T)

// broadcastLoop runs loop over the rows of a walk, in pieces. An operand that
// stays put along a row is repeated in a buffer, so one loop serves all cases.
func broadcastLoop[R, T array.Number](c *call, loop func(out []R, a, b []T), out, a, b *array.Array) {
	const piece = 1024
	walk := walkOf(out, a, b)
	dst, in := array.Data[R](out), [2][]T{array.Data[T](a), array.Data[T](b)}
	var row [2][]T
	for k := range row {
		if walk.Step[k] == 0 {
			row[k] = make([]T, min(walk.Len, piece))
		}
	}
	for start, at := range walk.Rows() {
		for i := 0; i < walk.Len; i += piece {
			for k := range row {
				if walk.Step[k] != 0 {
					row[k] = in[k][at[k]+i:]
				} else if i == 0 {
					fill(row[k], in[k][at[k]])
				}
			}
			n := min(piece, walk.Len-i)
			loop(dst[start+i:][:n], row[0], row[1])
			c.tick(n)
		}
	}
}

func (l loops[T]) binary(c *call, op string, out, a, b *array.Array) {
	switch op {
	case "Equal":
		broadcastLoop(c, equal[T], out, a, b)
	case "Less":
		broadcastLoop(c, less[T], out, a, b)
	case "Greater":
		broadcastLoop(c, less[T], out, b, a)
	case "LessOrEqual":
		broadcastLoop(c, lessOrEqual[T], out, a, b)
	case "GreaterOrEqual":
		broadcastLoop(c, lessOrEqual[T], out, b, a)
	default:
		broadcastLoop(c, l.loop(op), out, a, b)
	}
}

func bit(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}

func equal[T array.Number](out []uint8, a, b []T) {
	for i := range out {
		out[i] = bit(a[i] == b[i])
	}
}

func less[T array.Number](out []uint8, a, b []T) {
	for i := range out {
		out[i] = bit(a[i] < b[i])
	}
}

func lessOrEqual[T array.Number](out []uint8, a, b []T) {
	for i := range out {
		out[i] = bit(a[i] <= b[i])
	}
}

func (l loops[T]) loop(op string) binaryLoop[T] {
	switch op {
	case "Add":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] + b[i]
			}
		}
	case "Sub":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] - b[i]
			}
		}
	case "Mul":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] * b[i]
			}
		}
	case "Max":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = max(a[i], b[i])
			}
		}
	case "Min":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = min(a[i], b[i])
			}
		}
	case "PRelu":
		return func(out, a, b []T) {
			for i := range out {
				if out[i] = a[i]; a[i] < 0 {
					out[i] *= b[i]
				}
			}
		}
	}
	return l.special(op)
}

func floatLoop[T array.Float](op string) binaryLoop[T] {
	if op == "Div" {
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] / b[i]
			}
		}
	}
	f := math.Mod
	switch op {
	case "Pow":
		f = math.Pow
	case "Mod":
		f = func(a, b float64) float64 { return signOfDivisor(math.Mod(a, b), b) }
	}
	return func(out, a, b []T) {
		for i := range out {
			out[i] = T(f(float64(a[i]), float64(b[i])))
		}
	}
}

// signOfDivisor turns the remainder of a division towards zero into that of a division downwards.
func signOfDivisor[T array.Number](remainder, divisor T) T {
	if remainder != 0 && (remainder < 0) != (divisor < 0) {
		return remainder + divisor
	}
	return remainder
}

func integerLoop[T array.Integer](op string) binaryLoop[T] {
	switch op {
	case "And", "BitwiseAnd":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] & b[i]
			}
		}
	case "Or", "BitwiseOr":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] | b[i]
			}
		}
	case "Xor", "BitwiseXor":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] ^ b[i]
			}
		}
	case "ShiftLeft":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] << uint64(b[i])
			}
		}
	case "ShiftRight":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = a[i] >> uint64(b[i])
			}
		}
	case "Pow":
		return func(out, a, b []T) {
			for i := range out {
				out[i] = integerPow(a[i], b[i])
			}
		}
	}
	return func(out, a, b []T) { divide(op, out, a, b) }
}

// divide is Div, Mod or FMod of integers.
func divide[T array.Integer](op string, out, a, b []T) {
	need(!slices.Contains(b[:len(out)], 0), "an integer is divided by zero")
	quotient, downwards := op == "Div", op == "Mod"
	for i := range out {
		switch {
		case quotient:
			out[i] = a[i] / b[i]
		case downwards:
			out[i] = signOfDivisor(a[i]%b[i], b[i])
		default:
			out[i] = a[i] % b[i]
		}
	}
}

func integerPow[T array.Integer](base, exponent T) T {
	if exponent < 0 {
		if base != 1 && base+1 != 0 {
			return 0
		}
		exponent &= 1
	}
	result := T(1)
	for ; exponent > 0; exponent >>= 1 {
		if exponent&1 == 1 {
			result *= base
		}
		base *= base
	}
	return result
}

func (c *call) where(condition, a, b *array.Array) *array.Array {
	out := newArray(a.Type(), must(array.Broadcast(condition.Shape(), a.Shape(), b.Shape()))...)
	movementOf(a).where(c, out, condition, a, b)
	return out
}

func (mover[T]) where(c *call, out, condition, a, b *array.Array) {
	dst, choose, x, y := array.Data[T](out), condition.Bytes(), array.Data[T](a), array.Data[T](b)
	walk := walkOf(out, condition, a, b)
	for start, at := range walk.Rows() {
		for i := range walk.Len {
			mask := -T(choose[at[0]+i*walk.Step[0]])
			dst[start+i] = x[at[1]+i*walk.Step[1]]&mask | y[at[2]+i*walk.Step[2]]&^mask
		}
		c.tick(walk.Len)
	}
}

// Clip bounds its first operand from below, and then from above.
type Clip struct {
	Min, Max *array.Array // single values, which may be placeholders; nil for no bound
}

func parseClip(a *attributes) resolver {
	var fixed [2]*array.Array
	for i, name := range []string{"min", "max"} {
		if a.opset() < 11 && a.has(name) {
			fixed[i] = array.Scalar(a.float(name, 0))
		}
	}
	return func(in operands) Meaning {
		bounds := [2]*array.Array{in.given(1), in.given(2)}
		for i, bound := range bounds {
			need(bound == nil || bound.Len() == 1, "a bound must be a single value")
			if fixed[i] != nil {
				bounds[i] = cast(fixed[i], in[0].Type())
			}
		}
		sameType(in[0], bounds[:]...)
		return Clip{bounds[0], bounds[1]}
	}
}

func (m Clip) run(c *call) results {
	y := c.in[0]
	if m.Min != nil {
		y = c.binary("Max", y, m.Min.Reshape())
	}
	if m.Max != nil {
		y = c.binary("Min", y, m.Max.Reshape())
	}
	return one(y)
}
