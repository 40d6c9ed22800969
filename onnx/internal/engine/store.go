package engine

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"weak"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/lower"
)

const (
	// Smaller constants are part of each plan, and smaller matrices keep F32. Both count elements.
	smallestWeight    = 256
	smallestConverted = 4096

	// unbounded is the size of a context that holds no data, so that it need not be known.
	unbounded = 1 << 40
)

// store keeps the weights on the device, once for all runs and shapes.
type store struct {
	c       *ggml.Context
	backend *ggml.Backend
	chosen  *ggml.Type
	buffers []*ggml.Buffer
	weights map[*array.Array]weight // by their placeholders

	// These serve while the model loads.
	adopted           map[adoption]*array.Array
	dropped, dropEach int // in bytes
}

type weight struct {
	tensor *ggml.Tensor
	layout lower.Layout
}

// adoption is a constant that several bodies may share.
type adoption struct {
	constant weak.Pointer[array.Array]
	layout   lower.Layout
}

func newStore(backend *ggml.Backend, chosen *ggml.Type, g *ir.Graph) (*store, error) {
	if chosen != nil && *chosen != ggml.TypeF32 {
		block := max(chosen.BlckSize(), 1)
		if _, err := chosen.Quantize(make([]float32, block), 1, block, nil); err != nil {
			return nil, fault.New(fault.ErrType, "weights cannot be converted to %v", *chosen)
		}
	}
	c, err := ggml.Init(unbounded, ggml.NoAlloc())
	if err != nil {
		return nil, err
	}
	s := &store{c: c, backend: backend, chosen: chosen, weights: map[*array.Array]weight{}, adopted: map[adoption]*array.Array{}}

	// The arrays are garbage once they are copied. Collecting a few times keeps the model from being held twice.
	const collections, least = 8, 16 << 20
	for graph := range g.All() {
		for _, v := range graph.Values {
			if v.Constant != nil {
				s.dropEach += len(v.Constant.Bytes()) / collections
			}
		}
	}
	s.dropEach = max(s.dropEach, least)
	return s, nil
}

// adopt copies the constant v to the device, and leaves a placeholder in its place.
func (s *store) adopt(v *ir.Value, layout lower.Layout) (err error) {
	key := adoption{weak.Make(v.Constant), layout}
	if s.adopted[key] == nil {
		if s.adopted[key], err = s.upload(v.Constant, layout); err != nil {
			return fmt.Errorf("the weights %q: %w", v.Name, err)
		}
	}
	s.dropped += len(v.Constant.Bytes())
	if v.Constant = s.adopted[key]; s.dropped >= s.dropEach {
		s.dropped = 0
		debug.FreeOSMemory()
	}
	return nil
}

func (s *store) finish() { s.adopted = nil }

func (s *store) upload(a *array.Array, layout lower.Layout) (*array.Array, error) {
	src, err := array.As[float32](a)
	if err != nil {
		return nil, err
	}
	rows, columns := storedMatrix(a, layout)
	t := s.c.NewTensor2D(s.typeFor(a, layout, columns), columns, a.Len()/columns)
	if err := t.Err(); err != nil {
		return nil, err
	}
	buffer, err := s.c.BackendAllocCtxTensors(s.backend)
	if err != nil {
		return nil, err
	}
	s.buffers = append(s.buffers, buffer)
	if err := buffer.SetUsage(ggml.BufferUsageWeights); err != nil {
		return nil, err
	}

	const pieceSize = 1 << 18 // elements, so that converting needs little memory
	pieceRows := min(max(pieceSize/columns, 1), rows)
	if !layout.Flipped {
		rows = a.Len() / columns
		pieceRows = max(pieceSize/columns, 1)
	}
	var flipped []float32
	for at := 0; at < a.Len()/columns; {
		matrix, first := src[at/rows*rows*columns:], at%rows
		n := min(pieceRows, rows-first)
		piece := matrix[first*columns:][:n*columns]
		if layout.Flipped {
			flipped = append(flipped[:0], piece...)
			transpose(flipped, matrix[first:], columns, n, rows)
			piece = flipped
		}
		if err := s.write(t, piece, at); err != nil {
			return nil, err
		}
		at += n
	}
	like, err := array.Placeholder(a.Type(), a.Shape()...)
	s.weights[like] = weight{t, layout}
	return like, err
}

// storedMatrix returns the size of the last two axes of a as they are kept.
func storedMatrix(a *array.Array, layout lower.Layout) (rows, columns int) {
	rows, columns = a.Shape()[a.Rank()-2], a.Shape()[a.Rank()-1]
	if layout.Flipped {
		return columns, rows
	}
	return rows, columns
}

// typeFor returns the user's choice if its blocks fit the rows, and otherwise the model's own type.
func (s *store) typeFor(a *array.Array, layout lower.Layout, columns int) ggml.Type {
	switch {
	case !layout.AnyType || a.Len() < smallestConverted:
	case s.chosen != nil && columns%s.chosen.BlckSize() == 0:
		return *s.chosen
	case a.Type() == array.Float16:
		return ggml.TypeF16
	case a.Type() == array.BFloat16:
		return ggml.TypeBF16
	}
	return ggml.TypeF32
}

// write stores whole rows, from the given one on.
func (s *store) write(t *ggml.Tensor, values []float32, row int) error {
	columns, offset := t.Shape()[0], row*t.Nb()[1]
	if t.Type() == ggml.TypeF16 {
		const largest = 65504
		overflows := func(x float32) bool { return max(x, -x) > largest && !math.IsInf(float64(x), 0) }
		if i := slices.IndexFunc(values, overflows); i >= 0 {
			return fault.New(fault.ErrUnsupported, "%g is too large for f16", values[i])
		}
	}
	if !t.Type().IsQuantized() {
		return t.SetData(values, offset)
	}
	blocks, err := t.Type().Quantize(values, len(values)/columns, columns, nil)
	if err != nil {
		return err
	}
	return t.SetData(blocks, offset)
}

// transpose fills dst with the transpose of a matrix of rows by columns whose rows are step apart.
func transpose(dst, src []float32, rows, columns, step int) {
	const tile = 16 // a line of the cache
	for first := 0; first < rows; first += tile {
		for j := range columns {
			for i := first; i < min(first+tile, rows); i++ {
				dst[j*rows+i] = src[i*step+j]
			}
		}
	}
}

// known returns a, or if that is the placeholder of weights, a copy of them for a node that runs in Go.
func (s *store) known(a *array.Array) (*array.Array, error) {
	w, ok := s.weights[a]
	if !ok {
		return a, nil
	}
	stored, err := room.Make[byte](w.tensor.Nbytes())
	if err != nil {
		return nil, err
	}
	if err := w.tensor.GetData(stored, 0); err != nil {
		return nil, err
	}
	values, err := w.tensor.Type().DequantizeRow(stored, a.Len())
	if err != nil {
		return nil, err
	}
	if w.layout.Flipped {
		rows, columns := storedMatrix(a, w.layout)
		src := values
		if values, err = room.Make[float32](a.Len()); err != nil {
			return nil, err
		}
		for at := 0; at < a.Len(); at += rows * columns {
			transpose(values[at:], src[at:], rows, columns, columns)
		}
	}
	return array.Cast(array.Of(values, a.Shape()...), a.Type())
}

func (s *store) free() {
	if s == nil {
		return
	}
	s.c.Free()
	for _, buffer := range s.buffers {
		buffer.Free()
	}
}
