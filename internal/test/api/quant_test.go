package api

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func gaussians(seed uint64, n int) []float32 {
	r := rand.New(rand.NewPCG(seed, 0))
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func TestQ8_0FollowsItsDefinition(t *testing.T) {
	// The peak is 63.5, so the scale is 0.5, which is 0x3800 in half precision.
	src, want := make([]float32, 32), []byte{0x00, 0x38}
	for i := range src {
		code := int8(127 - 8*i)
		src[i], want = float32(code)/2, append(want, byte(code))
	}
	got, err := ggml.TypeQ8_0.Quantize(src, 1, 32, nil)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	got, err = ggml.TypeQ8_0.QuantizeRowRef(src, 32)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	decoded, err := ggml.TypeQ8_0.DequantizeRow(want, 32)
	require.NoError(t, err)
	assert.Equal(t, src, decoded)
	assert.Equal(t, ggml.BlockInfo{TypeName: "q8_0", TypeSize: 34, BlockSize: 32, IsQuantized: true}, ggml.QuantBlockInfo(ggml.TypeQ8_0))
	assert.InDelta(t, 34.0/32, ggml.TypeQ8_0.Sizef(), 0)
}

func TestQuantizingInParallelEqualsRowByRow(t *testing.T) {
	const rows, cols = 700, 256
	src := gaussians(1, rows*cols)
	for _, typ := range []ggml.Type{ggml.TypeQ4_K, ggml.TypeQ8_K, ggml.TypeF16, ggml.TypeF32} {
		var want []byte
		for row := range slices.Chunk(src, cols) {
			data, err := ggml.QuantizeChunk(typ, row, 1, cols)
			require.NoError(t, err)
			want = append(want, data...)
		}
		got, err := ggml.QuantizeChunk(typ, src, rows, cols)
		require.NoError(t, err)
		assert.True(t, slices.Equal(want, got), typ)
		decoded, err := typ.DequantizeRow(got, len(src))
		require.NoError(t, err)
		assert.InDeltaSlice(t, src[len(src)-cols:], decoded[len(src)-cols:], 0.3, typ)
	}
}

func TestImportanceMatrixSparesTheColumnsThatMatter(t *testing.T) {
	const rows, cols = 32, 256
	src, importance := gaussians(2, rows*cols), make([]float32, cols)
	for i := 0; i < cols; i += 16 {
		importance[i] = 1
	}
	weightedError := func(opts ...ggml.QuantizeOption) (sum float32) {
		data, err := ggml.QuantizeChunk(ggml.TypeQ4_K, src, rows, cols, opts...)
		require.NoError(t, err)
		decoded, err := ggml.TypeQ4_K.DequantizeRow(data, len(src))
		require.NoError(t, err)
		for i, x := range src {
			sum += importance[i%cols] * (x - decoded[i]) * (x - decoded[i])
		}
		return sum
	}
	assert.Less(t, weightedError(ggml.ImportanceMatrix(importance)), weightedError()/2)
}

func TestQuantizersRefuseBadInput(t *testing.T) {
	good := gaussians(3, 256)
	with := func(v float64) []float32 { return append(slices.Clone(good[:255]), float32(v)) }
	ones := slices.Repeat([]float32{1}, 256)
	for name, c := range map[string]struct {
		typ        ggml.Type
		src        []float32
		rows, cols int
		imatrix    []float32
		want       error
	}{
		"NaN":               {ggml.TypeQ4_K, with(math.NaN()), 1, 256, nil, ggml.ErrUnsupported},
		"infinity":          {ggml.TypeMXFP4, with(math.Inf(-1)), 1, 256, nil, ggml.ErrUnsupported},
		"scale overflows":   {ggml.TypeQ4_0, with(1e6), 1, 256, nil, ggml.ErrUnsupported},
		"short input":       {ggml.TypeQ4_0, good, 2, 256, nil, ggml.ErrShape},
		"partial block":     {ggml.TypeQ4_0, good, 2, 48, nil, ggml.ErrShape},
		"negative rows":     {ggml.TypeQ4_0, good, -1, -32, nil, ggml.ErrShape},
		"size overflows":    {ggml.TypeQ4_0, good, 1 << 32, 1 << 32, nil, ggml.ErrShape},
		"integers":          {ggml.TypeI32, good, 1, 256, nil, ggml.ErrType},
		"retired type":      {4, good, 1, 256, nil, ggml.ErrType},
		"huge type":         {1<<32 + 2, good, 1, 256, nil, ggml.ErrType},
		"no importance":     {ggml.TypeIQ2_XXS, good, 1, 256, nil, ggml.ErrUnsupported},
		"short importance":  {ggml.TypeQ4_K, good, 1, 256, ones[:32], ggml.ErrShape},
		"signed importance": {ggml.TypeQ4_K, good, 1, 256, good, ggml.ErrUnsupported},
		"zero importance":   {ggml.TypeQ4_K, good, 1, 256, make([]float32, 256), ggml.ErrUnsupported},
	} {
		_, err := c.typ.Quantize(c.src, c.rows, c.cols, c.imatrix)
		assert.ErrorIs(t, err, c.want, name)
	}

	_, err := ggml.TypeIQ1_S.QuantizeRowRef(good, 256)
	assert.ErrorIs(t, err, ggml.ErrType)
	_, err = ggml.TypeQ4_0.DequantizeRow(make([]byte, 35), 64)
	assert.ErrorIs(t, err, ggml.ErrShape)
	_, err = ggml.TypeQ4_0.DequantizeRow(make([]byte, 36), 1<<45)
	assert.ErrorIs(t, err, ggml.ErrShape)
	_, err = ggml.TypeQ8_1.DequantizeRow(make([]byte, 36), 32)
	assert.ErrorIs(t, err, ggml.ErrType)
	assert.ErrorIs(t, ggml.QuantizeInit(-1), ggml.ErrType)

	empty, err := ggml.QuantizeChunk(ggml.TypeQ4_0, nil, 0, 32)
	require.NoError(t, err)
	assert.Empty(t, empty)
}

func TestQuantizeFreeIsSafeWhileOthersQuantize(t *testing.T) {
	src := gaussians(4, 16*256)
	want, err := ggml.TypeIQ3_XXS.Quantize(src, 16, 256, nil)
	require.NoError(t, err)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 3 {
				got, err := ggml.TypeIQ3_XXS.Quantize(src, 16, 256, nil)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
				ggml.QuantizeFree()
			}
		})
	}
	workers.Wait()
}

func TestFtypeToType(t *testing.T) {
	typ, err := ggml.FtypeToType(7)
	require.NoError(t, err)
	assert.Equal(t, ggml.TypeQ8_0, typ)
	for _, ftype := range []int{-1, 4, 5, 1000, 1 << 32} {
		_, err := ggml.FtypeToType(ftype)
		assert.ErrorIs(t, err, ggml.ErrType, ftype)
	}
}
