package plain

import (
	"math"

	"github.com/ggml/ggml/onnx/internal/array"
)

// typeSet is the set of types that an operator takes as its first operand.
type typeSet int

const (
	anyType typeSet = iota
	numbers
	floats
	integers
	bools
	sequences
	anything // tensors or sequences, and for every operand
)

func (s typeSet) has(t array.Type) bool {
	switch s {
	case numbers:
		return t.IsFloat() || t.IsInteger()
	case floats:
		return t.IsFloat()
	case integers:
		return t.IsInteger()
	case bools:
		return t == array.Bool
	case sequences:
		return t == array.Sequence
	case anything:
		return true
	}
	return t.Size() > 0
}

func (s typeSet) String() string {
	return [...]string{"a tensor", "numbers", "floats", "integers", "bools", "a sequence", "anything"}[s]
}

// arithmetic is the loops that compute in the elements' own type, so that
// integers stay exact. Their operands have been through [wide].
type arithmetic interface {
	unary(op string, out, x *array.Array)
	binary(c *call, op string, out, a, b *array.Array)
	reduce(c *call, op string, out, rows *array.Array)
	cumulate(c *call, op string, out, rows *array.Array, exclusive, reverse bool)
	argExtreme(c *call, m ArgExtreme, out []int64, x *array.Array)
	topK(c *call, out []int, rows *array.Array, k int, largest bool)
	compareRows(rows *array.Array) func(i, j int) int
	scatter(c *call, op string, out, updates *array.Array, offsets []int)
	matMul(c *call, m MatMul, out, a, b *array.Array)
}

// loops is the arithmetic of one type.
type loops[T array.Number] struct {
	lowest, highest T
	special         func(op string) binaryLoop[T] // the operators that differ between floats and integers
}

var arithmetics = [...]arithmetic{
	array.Float32: loops[float32]{float32(math.Inf(-1)), float32(math.Inf(1)), floatLoop[float32]},
	array.Float64: loops[float64]{math.Inf(-1), math.Inf(1), floatLoop[float64]},
	array.Int8:    loops[int8]{math.MinInt8, math.MaxInt8, integerLoop[int8]},
	array.Int16:   loops[int16]{math.MinInt16, math.MaxInt16, integerLoop[int16]},
	array.Int32:   loops[int32]{math.MinInt32, math.MaxInt32, integerLoop[int32]},
	array.Int64:   loops[int64]{math.MinInt64, math.MaxInt64, integerLoop[int64]},
	array.Uint8:   loops[uint8]{0, math.MaxUint8, integerLoop[uint8]},
	array.Uint16:  loops[uint16]{0, math.MaxUint16, integerLoop[uint16]},
	array.Uint32:  loops[uint32]{0, math.MaxUint32, integerLoop[uint32]},
	array.Uint64:  loops[uint64]{0, math.MaxUint64, integerLoop[uint64]},
}

func arithmeticOf(a *array.Array) arithmetic { return arithmetics[a.Type()] }

// movement is the loops that only move elements, and so depend on nothing but their size.
type movement interface {
	strided(c *call, out, x *array.Array, start int, strides []int)
	pick(c *call, out, x *array.Array, length int, index []int, filler *array.Array)
	where(c *call, out, condition, a, b *array.Array)
}

// mover is the movement of elements as large as T.
type mover[T array.Integer] struct{}

var movements = [...]movement{1: mover[uint8]{}, 2: mover[uint16]{}, 4: mover[uint32]{}, 8: mover[uint64]{}}

func movementOf(a *array.Array) movement { return movements[a.Type().Size()] }

func fill[T any](list []T, value T) {
	for i := range list {
		list[i] = value
	}
}
