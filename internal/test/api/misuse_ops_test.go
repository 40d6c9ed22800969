package api

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// Each mistake here aborts or crashes plain ggml, or gives a wrong number without complaint.

func TestMisuseIsRefusedWhenTheOpIsBuilt(t *testing.T) {
	w := pooledWorkbench(t)
	x, wide, image, kernel := w.ramp(4, 3), w.ramp(32, 2), w.ramp(4, 4), w.ramp(3, 3)
	half, brain, whole := w.zeros(ggml.TypeF16, 4, 3), w.zeros(ggml.TypeBF16, 4, 3), w.zeros(ggml.TypeI32, 4, 3)
	q4 := w.zeros(ggml.TypeQ4_0, 32, 2)
	const q8_1, iq2xxs, retired ggml.Type = 9, 16, 4

	for kind, mistakes := range map[error]map[string]*ggml.Tensor{
		ggml.ErrShape: {
			"add of other shapes":           w.Add(w.ramp(5), w.ramp(3)),
			"product of other shapes":       w.MulMat(x, kernel),
			"concat of other shapes":        w.Concat(x, image, 0),
			"reshape to another count":      w.Reshape2D(x, 5, 2),
			"repeated axis":                 w.Permute(x, 0, 0, 2, 3),
			"k too large":                   w.TopK(x, 5),
			"kernel too large":              w.Conv2D(w.ramp(5, 5), image, 1, 1, 0, 0, 1, 1),
			"kernel too large by a little":  w.Conv2DDirect(w.ramp(5, 5), image, 2, 2, 0, 0, 1, 1),
			"pool stride 0":                 w.Pool2D(image, ggml.OpPoolMax, 2, 2, 0, 0, 0, 0),
			"convolution stride 0":          w.Conv2D(kernel, image, 0, 1, 0, 0, 1, 1),
			"convolution in no groups":      w.Conv2DGrouped(kernel, image, 1, 1, 0, 0, 1, 1, 0),
			"groups that do not divide":     w.Conv2DGrouped(kernel, image, 1, 1, 0, 0, 1, 1, 2),
			"extra size past the stride":    w.ConvTranspose2D(kernel, image, 2, 2, 0, 0, 1, 1, 2, 0, 1),
			"padding larger than a result":  w.ConvTranspose2D(kernel, image, 1, 1, 9, 9, 1, 1, 0, 0, 1),
			"no groups":                     w.GroupNorm(x, 0, 1e-5),
			"product of empty rows":         w.MulMat(w.ramp(0, 2), w.ramp(0, 2)),
			"product with an empty batch":   w.MulMat(w.ramp(4, 3, 0), x),
			"negative epsilon":              w.Norm(x, -1),
			"odd rope size":                 w.Rope(x, w.ints(0), 3, ggml.RopeTypeNorm),
			"view larger than its source":   w.View1D(x, 13, 0),
			"view with too large a stride":  w.View2D(x, 2, 2, 1024, 0),
			"view whose stride overflows":   w.View2D(x, 1, 5, 1<<62, 0),
			"negative view offset":          w.View1D(x, 2, -4),
			"misaligned view offset":        w.View1D(x, 2, 2),
			"region past the end":           w.Set1D(x, w.ramp(4), 36),
			"negative dimension":            w.zeros(ggml.TypeF32, -1),
			"two negative dimensions":       w.zeros(ggml.TypeF32, -2, -2),
			"negative, without allocation":  noAllocWorkbench(t).zeros(ggml.TypeF32, -1),
			"size that wraps to 0":          w.zeros(ggml.TypeF32, 1<<32, 1<<32),
			"row that is not whole blocks":  w.zeros(ggml.TypeQ4_0, 33),
			"cast of a row that is not":     w.Cast(x, ggml.TypeQ4_0),
			"argument that C would shorten": w.Pad(x, 1<<32, 0, 0, 0),
		},
		ggml.ErrType: {
			"float indices":           w.GetRows(x, w.vector(0)),
			"type out of range":       w.zeros(999, 4),
			"retired type":            w.zeros(retired, 32),
			"add of I32":              w.Add(whole, whole),
			"F32 times F16":           w.Mul(x, half),
			"root of Q4_0":            w.Sqrt(q4),
			"softmax of F16":          w.SoftMax(half),
			"norm of F16":             w.Norm(half, 1e-5),
			"Q4_0 to F16":             w.Cast(q4, ggml.TypeF16),
			"F32 to IQ2":              w.Cast(w.ramp(256), iq2xxs),
			"F16 to I32":              w.Cpy(half, whole),
			"BF16 to I32":             w.Cpy(brain, whole),
			"product of F32 by F16":   w.MulMat(x, half),
			"product of F32 by Q4_0":  w.MulMat(wide, q4),
			"product of I32 by F32":   w.MulMat(whole, x),
			"product of Q8_1 by F32":  w.MulMat(w.zeros(q8_1, 32, 2), wide),
			"outer product of F16":    w.OutProd(half, x),
			"concat of quantized":     w.Concat(q4, q4, 0),
			"transposed block format": w.Transpose(q4),
		},
		ggml.ErrFreed: {
			"nil operand":        w.Add(x, nil),
			"zero-value operand": w.Relu(&ggml.Tensor{}),
			"nil in a composite": w.Conv1D(nil, nil, 1, 0, 1),
		},
	} {
		for name, y := range mistakes {
			assert.ErrorIs(t, y.Err(), kind, name)
		}
	}
	assert.Equal(t, []float32{10, 26, 42}, w.value(w.SumRows(x)), "the context stays usable")
}

func TestMisuseOfViewsSuggestsCont(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.ramp(4, 3)
	xt := w.Transpose(x)
	for op, y := range map[string]*ggml.Tensor{
		"SumRows":   w.SumRows(xt),
		"Reshape1D": w.Reshape1D(xt, 12),
		"SoftMax":   w.SoftMax(xt),
		"Relu":      w.Relu(xt),
		"Sqr":       w.Sqr(xt),
		"RMSNorm":   w.RMSNorm(xt, 1e-5),
		"Repeat":    w.Repeat(xt, xt),
		"Add":       w.Add(xt, xt),
		"Scale":     w.Scale(w.View2D(x, 2, 3, 16, 0), 2),
	} {
		e, ok := errors.AsType[*ggml.Error](y.Err())
		require.True(t, ok, op)
		assert.Equal(t, op, e.Op)
		assert.ErrorIs(t, e, ggml.ErrShape)
		assert.ErrorContains(t, e, "call Cont first")
	}
	assert.Equal(t, []float32{15, 18, 21, 24}, w.value(w.SumRows(w.Cont(xt))))
}

func TestMisuseThatGivesTheRightAnswer(t *testing.T) {
	w, other := pooledWorkbench(t), pooledWorkbench(t)
	x := w.Transpose(w.Reshape2D(w.vector(1, 6, -5, 4, 2, 3), 2, 3)) // the rows 1, -5, 2 and 6, 4, 3
	ones, withNaN := w.vector(1, 1, 1), w.vector(5, nan32, 1, 3)
	for name, c := range map[string]struct {
		got  *ggml.Tensor
		want []float32
	}{
		"strided sum":            {w.Sum(x), []float32{11}},
		"strided mean":           {w.Mean(x), []float32{-2.0 / 3, 13.0 / 3}},
		"strided argmax":         {w.Argmax(x), []float32{2, 0}},
		"strided argsort":        {w.Argsort(x, ggml.SortOrderAsc), []float32{1, 0, 2, 2, 1, 0}},
		"strided top k":          {w.TopK(x, 1), []float32{2, 0}},
		"strided get rows":       {w.GetRows(x, w.ints(1)), []float32{6, 4, 3}},
		"strided leaky relu":     {w.LeakyRelu(x, 0.5, false), []float32{1, -2.5, 2, 6, 4, 3}},
		"strided clamp":          {w.Clamp(x, 0, 4), []float32{1, 0, 2, 4, 4, 3}},
		"strided pool":           {w.Pool2D(x, ggml.OpPoolMax, 2, 2, 1, 1, 0, 0), []float32{6, 4}},
		"strided im2col":         {w.Im2col(w.ramp(2, 2), x, 1, 1, 0, 0, 1, 1, true, ggml.TypeF32), []float32{1, -5, 6, 4, -5, 2, 4, 3}},
		"strided cross-entropy":  {w.CrossEntropyLoss(w.ramp(3, 2), x), []float32{crossEntropyOfRamp(7, -1, 5) / 2}},
		"transposed left":        {w.MulMat(x, ones), []float32{-2, 13}},
		"transposed right":       {w.MulMat(ones, x), []float32{-2, 13}},
		"transposed outer":       {w.OutProd(x, w.ramp(1, 2)), []float32{13, 3, 8}},
		"F32 kernel":             {w.Conv1D(w.vector(1, 2), w.ramp(3), 1, 0, 1), []float32{5, 8}},
		"NaN in argmax":          {w.Argmax(withNaN), []float32{1}},
		"NaN in argsort":         {w.Argsort(withNaN, ggml.SortOrderAsc), []float32{2, 3, 0, 1}},
		"NaN in top k":           {w.TopK(withNaN, 1), []float32{1}},
		"infinities in argsort":  {w.Argsort(w.vector(inf32, -inf32, 0), ggml.SortOrderDesc), []float32{0, 2, 1}},
		"operands of two owners": {w.Add(ones, other.ramp(3)), []float32{2, 3, 4}},
		"empty add":              {w.Add(w.ramp(0), w.ramp(0)), []float32{}},
		"empty sum":              {w.Sum(w.ramp(0)), []float32{0}},
	} {
		assert.InDeltaSlice(t, c.want, w.value(c.got), 1e-4, name)
		assert.Equal(t, len(c.want), c.got.Nelements(), name)
	}
	assert.True(t, math.IsNaN(float64(w.value(w.Mean(w.ramp(0)))[0])))
}

// crossEntropyOfRamp is the loss of logits that rise by 1, for labels that sum to these weights.
func crossEntropyOfRamp(weights ...float64) float32 {
	logSum, loss := math.Log(1+math.E+math.E*math.E), 0.0
	for i, weight := range weights {
		loss += weight * (logSum - float64(i))
	}
	return float32(loss)
}

func TestMisuseOfNaNInSoftMaxGivesNaN(t *testing.T) {
	w := pooledWorkbench(t)
	assert.True(t, math.IsNaN(float64(w.value(w.SoftMax(w.vector(1, nan32)))[0])))
}

func TestMisuseOfIndices(t *testing.T) {
	w := pooledWorkbench(t)
	table, row := w.ramp(2, 4), w.ramp(2)
	for name, index := range map[string]*ggml.Tensor{
		"too large": w.ints(4),
		"negative":  w.ints(-1),
		"by Argmax": w.Argmax(w.ramp(5)),
		"by a cast": w.Cast(w.vector(1e9), ggml.TypeI32),
	} {
		for op, y := range map[string]*ggml.Tensor{
			"GetRows":     w.GetRows(table, index),
			"SetRows":     w.SetRows(table, row, index),
			"GetRowsBack": w.GetRowsBack(row, index, table),
			"MulMatID":    w.MulMatID(w.Reshape3D(table, 2, 1, 4), row, index),
		} {
			assert.ErrorIs(t, w.try(y), ggml.ErrIndex, "%s, %s", op, name)
		}
	}
	assert.Equal(t, w.get(w.ramp(2, 4)), w.get(table))
}
