package nn

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
)

const testBatch = 3

// A reference computes a layer in float64, on values in users' order and with the layer's weights.
type reference func(x []float64, w [][]float64) []float64

// eachSample extends the reference for one sample of the given size to a batch.
func eachSample(size int, f reference) reference {
	return func(x []float64, w [][]float64) (out []float64) {
		for sample := range slices.Chunk(x, size) {
			out = append(out, f(sample, w)...)
		}
		return out
	}
}

// checkModel compares the training-mode output of a model with one input, and all its gradients, with a reference.
func checkModel(t *testing.T, m *Model, wantShape Shape, want reference) {
	t.Helper()
	require.NoError(t, m.Compile(MSE, Device("cpu")))
	defer m.Free()
	n := m.net
	require.Equal(t, wantShape, n.heads[0].shape)

	size := n.steps[0].out.size()
	params, count := []*ggml.Tensor{n.c.Param(ref.Random(1, size*testBatch), size, testBatch)}, 0
	for _, u := range n.units {
		ag.Train(u.modal)
		for _, p := range u.params.Tensors() {
			require.NoError(t, p.SetF32(ref.Random(uint64(1+len(params)), p.Nelements())))
			params, count = append(params, p), count+p.Nelements()
		}
	}
	assert.Equal(t, count, n.weights(), "the number of weights in the summary")
	out, err := n.forward(params[:1])
	require.NoError(t, err)
	ref.Compare(t, n.c.GGML(), wantShape.toColumns(n.c, out[0].value), params,
		func(p [][]float64) []float64 { return want(p[0], p[1:]) })
}

func sum(a, b []float64) []float64 { return floats.AddTo(make([]float64, len(a)), a, b) }

func affine(x []float64, w [][]float64) []float64 { return sum(ref.MatVec(w[0], x), w[1]) }

func TestDense(t *testing.T) {
	checkModel(t, Sequential(Shape{4}, Dense(3)), Shape{3}, eachSample(4, affine))
	checkModel(t, Sequential(Shape{2, 4}, Dense(3, Softmax)), Shape{2, 3},
		eachSample(4, func(x []float64, w [][]float64) []float64 { return ref.Softmax(affine(x, w)) }))
}

// window describes a convolution or a pool. Each pair is down, across.
type window struct{ size, strides, before [2]int }

// over calls f for each output position and input channel with the window's values, row by row.
func (w window) over(x []float64, in, out Shape, f func(position, channel int, values []float64)) {
	for position := range out[0] * out[1] {
		for channel := range in[2] {
			values := make([]float64, w.size[0]*w.size[1])
			for i := range values {
				row := position/out[1]*w.strides[0] + i/w.size[1] - w.before[0]
				col := position%out[1]*w.strides[1] + i%w.size[1] - w.before[1]
				if row >= 0 && row < in[0] && col >= 0 && col < in[1] {
					values[i] = x[(row*in[1]+col)*in[2]+channel]
				}
			}
			f(position, channel, values)
		}
	}
}

func (w window) convolution(in, out Shape) reference {
	return eachSample(in.size(), func(x []float64, weights [][]float64) []float64 {
		y := slices.Repeat(weights[1], out[0]*out[1])
		w.over(x, in, out, func(position, channel int, values []float64) {
			for filter := range out[2] {
				y[position*out[2]+filter] += floats.Dot(values, weights[0][(filter*in[2]+channel)*len(values):][:len(values)])
			}
		})
		return y
	})
}

func (w window) pool(in, out Shape, reduce func([]float64) float64) reference {
	return eachSample(in.size(), func(x []float64, _ [][]float64) (y []float64) {
		w.over(x, in, out, func(_, _ int, values []float64) { y = append(y, reduce(values)) })
		return y
	})
}

func TestConvolutions(t *testing.T) {
	image := Shape{5, 6, 2}
	for name, c := range map[string]struct {
		layer  *Layer
		window window
		out    Shape
	}{
		"valid":        {Conv2D(3, 2, 3), window{[2]int{2, 3}, [2]int{1, 1}, [2]int{}}, Shape{4, 4, 3}},
		"strided":      {Conv2D(3, 3, 2, Strides(2, 3)), window{[2]int{3, 2}, [2]int{2, 3}, [2]int{}}, Shape{2, 2, 3}},
		"same":         {Conv2D(3, 3, 5, SamePadding()), window{[2]int{3, 5}, [2]int{1, 1}, [2]int{1, 2}}, Shape{5, 6, 3}},
		"same, even":   {Conv2D(1, 4, 3, SamePadding()), window{[2]int{4, 3}, [2]int{1, 1}, [2]int{1, 1}}, Shape{5, 6, 1}},
		"same, stride": {Conv2D(3, 3, 2, SamePadding(), Stride(2)), window{[2]int{3, 2}, [2]int{2, 2}, [2]int{1, 0}}, Shape{3, 3, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			checkModel(t, Sequential(image, c.layer), c.out, c.window.convolution(image, c.out))
		})
	}
	checkModel(t, Sequential(Shape{7, 2}, Conv1D(3, 3, Stride(2))), Shape{3, 3},
		window{[2]int{1, 3}, [2]int{1, 2}, [2]int{}}.convolution(Shape{1, 7, 2}, Shape{1, 3, 3}))
	checkModel(t, Sequential(Shape{7, 2}, Conv1D(3, 4, SamePadding())), Shape{7, 3},
		window{[2]int{1, 4}, [2]int{1, 1}, [2]int{0, 1}}.convolution(Shape{1, 7, 2}, Shape{1, 7, 3}))
}

func TestPools(t *testing.T) {
	image, one := Shape{5, 7, 2}, Shape{1, 1, 2}
	checkModel(t, Sequential(image, MaxPooling2D(2, 3)), Shape{2, 2, 2},
		window{size: [2]int{2, 3}, strides: [2]int{2, 3}}.pool(image, Shape{2, 2, 2}, floats.Max))
	checkModel(t, Sequential(image, MaxPooling2D(3, 2, Strides(1, 2))), Shape{3, 3, 2},
		window{size: [2]int{3, 2}, strides: [2]int{1, 2}}.pool(image, Shape{3, 3, 2}, floats.Max))
	whole := window{size: [2]int{5, 7}}
	checkModel(t, Sequential(image, GlobalMaxPooling2D()), Shape{2}, whole.pool(image, one, floats.Max))
	checkModel(t, Sequential(image, GlobalAveragePooling2D()), Shape{2},
		whole.pool(image, one, func(v []float64) float64 { return stat.Mean(v, nil) }))
}

func TestPoolingBeforeTheBiasChangesNothing(t *testing.T) {
	image, maps, pooled := Shape{5, 7, 2}, Shape{4, 6, 3}, Shape{2, 3, 3}
	convolve := window{size: [2]int{2, 2}, strides: [2]int{1, 1}}.convolution(image, maps)
	pool := window{size: [2]int{2, 2}, strides: [2]int{2, 2}}.pool(maps, pooled, floats.Max)
	for activation, f := range map[Activation]func(float64) float64{
		Relu: func(x float64) float64 { return max(x, 0) },
		Silu: func(x float64) float64 { return x * ref.Sigmoid(x) }, // not monotonic, so it must come first
	} {
		want := func(x []float64, w [][]float64) []float64 { return pool(ref.Map(convolve(x, w), f), nil) }
		checkModel(t, Sequential(image, Conv2D(3, 2, 2, activation), MaxPooling2D(2, 2)), pooled, want)

		in := Input(image)
		shared := in.Apply(Conv2D(3, 2, 2, activation))
		twice := Add([]*Node{shared.Apply(MaxPooling2D(2, 2)), shared.Apply(MaxPooling2D(2, 2))})
		checkModel(t, NewModel([]*Node{in}, []*Node{twice}), pooled,
			func(x []float64, w [][]float64) []float64 { return sum(want(x, w), want(x, w)) })
	}
}

func TestFlatten(t *testing.T) {
	checkModel(t, Sequential(Shape{3, 2}, Flatten()), Shape{6}, func(x []float64, _ [][]float64) []float64 { return slices.Clone(x) })
	checkModel(t, Sequential(Shape{2, 2, 2}, Flatten()), Shape{8}, eachSample(8, func(x []float64, _ [][]float64) []float64 {
		return []float64{x[0], x[2], x[4], x[6], x[1], x[3], x[5], x[7]}
	}))
}

func TestBatchNorm(t *testing.T) {
	for _, shape := range []Shape{{2}, {4, 2}, {3, 4, 2}} {
		checkModel(t, Sequential(shape, BatchNorm(Epsilon(0.01))), shape, func(x []float64, w [][]float64) (y []float64) {
			var features [2][]float64
			for i, v := range x {
				features[i%2] = append(features[i%2], v)
			}
			for i, v := range x {
				mean, variance := stat.PopMeanVariance(features[i%2], nil)
				y = append(y, (v-mean)/math.Sqrt(variance+0.01)*w[0][i%2]+w[1][i%2])
			}
			return y
		})
	}
}

func TestEmbedding(t *testing.T) {
	m := Sequential(Shape{2}, Embedding(3, 2))
	require.NoError(t, m.Compile(MSE, Device("cpu")))
	defer m.Free()
	out, err := m.net.forward([]*ggml.Tensor{m.net.c.Tensor([]float32{2, 0, 2, 1}, 2, 2)})
	require.NoError(t, err)
	assert.Equal(t, [4]int{2, 2, 2, 1}, out[0].value.Shape())
	ref.Compare(t, m.net.c.GGML(), out[0].value, m.net.units[1].params.Tensors(), func(p [][]float64) []float64 {
		return slices.Concat(p[0][4:6], p[0][0:2], p[0][4:6], p[0][2:4])
	})
}

func TestRecurrentLayers(t *testing.T) {
	const steps, features, units = 5, 2, 3
	// A step updates the hidden state h and the cell, given the input's contribution z to the gates.
	lstm := func(z, h, cell []float64, w [][]float64) {
		z = sum(z, ref.MatVec(w[2], h))
		for i := range h {
			cell[i] = ref.Sigmoid(z[units+i])*cell[i] + ref.Sigmoid(z[i])*math.Tanh(z[2*units+i])
			h[i] = ref.Sigmoid(z[3*units+i]) * math.Tanh(cell[i])
		}
	}
	gru := func(z, h, _ []float64, w [][]float64) {
		gates := ref.Map(sum(z[:2*units], ref.MatVec(w[2], h)), ref.Sigmoid)
		candidate := sum(z[2*units:], ref.MatVec(w[3], floats.MulTo(make([]float64, units), gates[units:], h)))
		for i := range h {
			h[i] = gates[i]*h[i] + (1-gates[i])*math.Tanh(candidate[i])
		}
	}
	unrolled := func(step func(z, h, cell []float64, w [][]float64), keep int) reference {
		return eachSample(steps*features, func(x []float64, w [][]float64) (states []float64) {
			h, cell := make([]float64, units), make([]float64, units)
			for input := range slices.Chunk(x, features) {
				step(affine(input, w), h, cell, w)
				states = append(states, h...)
			}
			return states[(steps-keep)*units:]
		})
	}
	in := Shape{steps, features}
	checkModel(t, Sequential(in, LSTM(units)), Shape{units}, unrolled(lstm, 1))
	checkModel(t, Sequential(in, LSTM(units, ReturnSequences())), Shape{steps, units}, unrolled(lstm, steps))
	checkModel(t, Sequential(in, GRU(units)), Shape{units}, unrolled(gru, 1))
	checkModel(t, Sequential(in, GRU(units, ReturnSequences())), Shape{steps, units}, unrolled(gru, steps))
}

func TestSharedLayerAndAdd(t *testing.T) {
	in, shared := Input(Shape{3}), Dense(3)
	out := Add([]*Node{in, in.Apply(shared), in.Apply(shared, shared)}, Tanh)
	checkModel(t, NewModel([]*Node{in}, []*Node{out}), Shape{3}, eachSample(3, func(x []float64, w [][]float64) []float64 {
		return ref.Map(sum(x, sum(affine(x, w), affine(affine(x, w), w))), math.Tanh)
	}))
}

func TestConcatenate(t *testing.T) {
	for _, shape := range []Shape{{3}, {2, 3}, {2, 3, 4}} {
		for axis := range shape {
			in, want := Input(shape), slices.Clone(shape)
			want[axis] *= 2
			out := Concatenate([]*Node{in, Add([]*Node{in, in})}, axis-len(shape))
			checkModel(t, NewModel([]*Node{in}, []*Node{out}), want, eachSample(shape[axis:].size(), func(x []float64, _ [][]float64) []float64 {
				return slices.Concat(x, sum(x, x))
			}))
		}
	}
}
