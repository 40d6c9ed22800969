package array

import (
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Cast returns a as type t: a itself if it has that type already. Floats round
// to the nearest even, or towards zero if t is an integer; integers wrap around;
// and whatever is not zero is true.
func Cast(a *Array, t Type) (*Array, error) {
	if a.typ == t {
		return a, nil
	}
	if a.typ.Size() == 0 {
		return nil, fault.New(fault.ErrType, "%v has no numbers", a)
	}
	b, err := New(t, a.shape...)
	if err != nil {
		return nil, err
	}
	switch a.typ {
	case Float32:
		store(b, 0, Data[float32](a))
	case Float64:
		store(b, 0, Data[float64](a))
	case Float16, BFloat16:
		storeHalves(b, a)
	case Int8:
		store(b, 0, Data[int8](a))
	case Int16:
		store(b, 0, Data[int16](a))
	case Int32:
		store(b, 0, Data[int32](a))
	case Int64:
		store(b, 0, Data[int64](a))
	case Uint8, Bool:
		store(b, 0, Data[uint8](a))
	case Uint16:
		store(b, 0, Data[uint16](a))
	case Uint32:
		store(b, 0, Data[uint32](a))
	case Uint64:
		store(b, 0, Data[uint64](a))
	}
	return b, nil
}

// As returns the elements converted to T. They are a's own if it has that type already.
func As[T Number](a *Array) ([]T, error) {
	b, err := Cast(a, TypeOf[T]())
	if err != nil {
		return nil, err
	}
	return Data[T](b), nil
}

// store converts src into dst, from element at on.
func store[S Number](dst *Array, at int, src []S) {
	switch dst.typ {
	case Float32:
		convert(Data[float32](dst)[at:], src)
	case Float64:
		convert(Data[float64](dst)[at:], src)
	case Int8:
		convert(Data[int8](dst)[at:], src)
	case Int16:
		convert(Data[int16](dst)[at:], src)
	case Int32:
		convert(Data[int32](dst)[at:], src)
	case Int64:
		convert(Data[int64](dst)[at:], src)
	case Uint8:
		convert(Data[uint8](dst)[at:], src)
	case Uint16:
		convert(Data[uint16](dst)[at:], src)
	case Uint32:
		convert(Data[uint32](dst)[at:], src)
	case Uint64:
		convert(Data[uint64](dst)[at:], src)
	case Bool:
		out := Data[uint8](dst)[at:]
		for i, x := range src {
			if x != 0 {
				out[i] = 1
			}
		}
	case Float16, BFloat16:
		narrow(dst, at, src)
	}
}

func convert[D, S Number](dst []D, src []S) {
	dst = dst[:len(src)]
	for i, x := range src {
		dst[i] = D(x)
	}
}

// halfPiece is how many 16-bit floats are converted at a time, by way of float32.
const halfPiece = 4096

func halfType(t Type) capi.Type {
	if t == Float16 {
		return capi.F16
	}
	return capi.BF16
}

// storeHalves converts the 16-bit floats of src into dst.
func storeHalves(dst, src *Array) {
	bits := Data[uint16](src)
	wide := make([]float32, min(halfPiece, len(bits)))
	for at := 0; at < len(bits); at += halfPiece {
		piece := bits[at:min(at+halfPiece, len(bits))]
		capi.FromHalf(halfType(src.typ), wide, piece)
		store(dst, at, wide[:len(piece)])
	}
}

// narrow converts src into the 16-bit floats of dst, from element at on.
func narrow[S Number](dst *Array, at int, src []S) {
	wide := make([]float32, min(halfPiece, len(src)))
	for piece := range slices.Chunk(src, halfPiece) {
		for i, x := range piece {
			wide[i] = roundToOdd(float64(x))
		}
		capi.ToHalf(halfType(dst.typ), Data[uint16](dst)[at:], wide[:len(piece)])
		at += len(piece)
	}
}

// roundToOdd narrows x so that rounding it again, to fewer bits, equals rounding x once.
func roundToOdd(x float64) float32 {
	f := float32(x)
	if float64(f) == x || math.IsNaN(x) {
		return f
	}
	bits := math.Float32bits(f)
	if math.Abs(float64(f)) > math.Abs(x) {
		bits--
	}
	return math.Float32frombits(bits | 1)
}
