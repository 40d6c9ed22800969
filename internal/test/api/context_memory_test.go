package api

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func TestEstimateMemoryIsWhatAContextCharges(t *testing.T) {
	for _, typ := range []ggml.Type{ggml.TypeF32, ggml.TypeF16, ggml.TypeQ4_0} {
		c, err := ggml.InitAuto([][]int{{32}, {64, 3, 5}}, 0, typ)
		require.NoError(t, err)
		defer c.Free()
		require.NoError(t, c.NewTensor1D(typ, 32).Err())
		want, err := ggml.EstimateMemory(typ, 32)
		require.NoError(t, err)
		assert.Equal(t, want, c.UsedMem())
		require.NoError(t, c.NewTensor3D(typ, 64, 3, 5).Err())
		assert.Equal(t, c.GetMemSize(), c.UsedMem())
		assert.Equal(t, int(64*3*5*typ.Sizef()), c.GetMaxTensorSize())

		var status strings.Builder
		require.NoError(t, c.PrintMemStatus(&status))
		assert.Equal(t, fmt.Sprintf("%[1]d of %[1]d bytes used, 0 free\n", c.UsedMem()), status.String())
	}
	for _, ne := range [][]int{{}, {1, 1, 1, 1, 1}, {-1}, {1 << 40, 1 << 40}} {
		_, err := ggml.InitAuto([][]int{ne}, 1, ggml.TypeF32)
		assert.ErrorIs(t, err, ggml.ErrShape, ne)
	}
}

func TestContextListsItsTensorsInOrder(t *testing.T) {
	s, other := cpuSquares(t), cpuSquares(t)
	var listed []*ggml.Tensor
	for x := s.ctx.GetFirstTensor(); x != nil; x = s.ctx.GetNextTensor(x) {
		listed = append(listed, x)
	}
	require.Len(t, listed, s.ctx.TensorNum())
	for i, want := range []*ggml.Tensor{s.x, s.spare, s.y} {
		assert.Same(t, want, listed[i])
	}
	assert.Nil(t, s.ctx.GetNextTensor(other.x))
	assert.True(t, s.ctx.GetNoAlloc())
	require.NoError(t, s.ctx.Reset())
	assert.Nil(t, s.ctx.GetFirstTensor())
}

func TestWithTempCtxFreesItsContext(t *testing.T) {
	var x *ggml.Tensor
	cause := errors.New("from the function")
	assert.Same(t, cause, ggml.WithTempCtx(1024, func(c *ggml.Context) error {
		x = c.NewF32(1)
		return cause
	}))
	assert.ErrorIs(t, x.Err(), ggml.ErrFreed)
}

func TestLayoutPredicates(t *testing.T) {
	c := cpuSquares(t).ctx
	x := c.NewTensor3D(ggml.TypeF32, 4, 3, 2)
	type layout struct{ whole, above1, above2, rows, channels, allocated bool }
	for name, test := range map[string]struct {
		x    *ggml.Tensor
		want layout
	}{
		"plain":           {x, layout{true, true, true, true, false, true}},
		"short rows":      {c.View3D(x, 2, 3, 2, 16, 48, 0), layout{false, true, true, true, false, false}},
		"fewer rows":      {c.View3D(x, 4, 2, 2, 16, 48, 0), layout{false, false, true, true, false, false}},
		"transposed":      {c.Transpose(x), layout{false, false, false, false, false, true}},
		"channels inside": {c.Permute(x, 2, 0, 1, 3), layout{false, false, false, false, true, true}},
	} {
		v := test.x
		assert.Equal(t, test.want, layout{
			v.IsContiguous(), v.IsContiguous1(), v.IsContiguous2(),
			v.IsContiguousRows(), v.IsContiguousChannels(), v.IsContiguouslyAllocated(),
		}, name)
	}
	assert.True(t, c.NewTensor2D(ggml.TypeF32, 2, 3).CanRepeat(x))
	assert.False(t, c.NewTensor1D(ggml.TypeF32, 3).CanRepeat(x))
	half := c.NewTensor3D(ggml.TypeF16, 4, 3, 2)
	assert.True(t, half.AreSameShape(x))
	assert.False(t, half.AreSameStride(x))
	assert.Equal(t, 6, half.Nrows())
}
