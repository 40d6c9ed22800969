package ggml

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/quant"
)

// sweepLayout is a way to lay out an operand in a larger tensor.
type sweepLayout struct {
	name string
	axes [4]int // the operand's dimensions, from the fastest in memory to the slowest
	gaps [4]int // spare blocks, rows and planes after each of them
}

var sweepLayouts = []sweepLayout{
	{name: "contiguous", axes: [4]int{0, 1, 2, 3}},
	{name: "transposed", axes: [4]int{1, 0, 2, 3}},
	{name: "permuted", axes: [4]int{0, 2, 1, 3}},
	{name: "outermost first", axes: [4]int{0, 3, 1, 2}},
	{name: "padded rows", axes: [4]int{0, 1, 2, 3}, gaps: [4]int{1}},
	{name: "padded planes", axes: [4]int{0, 1, 2, 3}, gaps: [4]int{0, 1, 1}},
}

// poison fills the gaps: it reads as NaN in every float type, and as the index -1.
const poison = 0xff

// laidOut is an operand, and the tensor that it is a view of.
type laidOut struct{ view, store *Tensor }

// lay returns a tensor with the layout l, which holds data. Its view has failed if the type cannot have that layout.
func (l sweepLayout) lay(t testing.TB, c *Context, typ Type, ne [4]int, data []byte) laidOut {
	var inner, outer [4]int
	for i, axis := range l.axes {
		inner[i] = ne[axis]
		outer[i] = ne[axis] + l.gaps[i]
	}
	outer[0] = inner[0] + l.gaps[0]*typ.BlckSize()
	store := c.NewTensor4D(typ, outer[0], outer[1], outer[2], outer[3])
	view := store
	if l.gaps != [4]int{} {
		nb := store.Nb()
		view = c.View4D(store, inner[0], inner[1], inner[2], inner[3], nb[1], nb[2], nb[3], min(l.gaps[0]*typ.Size(), store.Nbytes()))
	}
	if l.axes != sweepLayouts[0].axes {
		view = c.Permute(view, l.axes[0], l.axes[1], l.axes[2], l.axes[3])
	}
	if view.Err() == nil {
		fillWithPoison(t, store)
		require.NoError(t, view.SetData(data, 0))
	}
	return laidOut{view, store}
}

func fillWithPoison(t testing.TB, x *Tensor) {
	require.NoError(t, x.SetData(bytes.Repeat([]byte{poison}, x.desc.PackedSize()), 0))
}

// gapsIntact reports whether nothing outside the view was written. It destroys the view's data.
func (o laidOut) gapsIntact(t testing.TB) bool {
	fillWithPoison(t, o.view)
	return bytes.Count(rawBytes(t, o.store), []byte{poison}) == o.store.Nbytes()
}

func rawBytes(t testing.TB, x *Tensor) []byte {
	raw := make([]byte, x.desc.PackedSize())
	require.NoError(t, x.GetData(raw, 0))
	return raw
}

// sampleKey names n elements of a type, which differ from each other and are mostly positive.
type sampleKey struct {
	typ  Type
	n    int
	seed uint64
}

func (k sampleKey) data() []byte {
	typ, n, random := k.typ, k.n, rand.New(rand.NewPCG(k.seed, 1))
	values := make([]float32, n)
	for i, rank := range random.Perm(n) {
		values[i] = 2*(float32(rank)+0.37)/float32(n) - 0.5
	}
	if slow := strings.HasPrefix(typ.String(), "iq") && !strings.HasPrefix(typ.String(), "iq4"); !slow {
		if encoded, err := quant.Encode(typ.c(), values, 1, n, nil); err == nil {
			return encoded
		}
	}
	// Integers and the formats that take seconds to set up get small bytes, which make finite scales.
	raw := make([]byte, typ.c().RowSize(n))
	for i := range raw {
		raw[i] = byte(random.IntN(24))
	}
	return raw
}

// numbersOf returns the elements of x, or its bytes if it is neither float nor decodable.
func numbersOf(t testing.TB, x *Tensor) []float32 {
	raw, values := rawBytes(t, x), make([]float32, x.Nelements())
	if quant.Decode(capi.Type(x.Type()), values, raw) == nil {
		return values
	}
	values = make([]float32, len(raw))
	for i, b := range raw {
		values[i] = float32(b)
	}
	return values
}
