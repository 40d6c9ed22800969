package recurrent

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/program"
	"github.com/ggml/ggml/internal/test/testenv"
)

// The arrays of a problem.
const (
	argX = iota
	argInput
	argFeedback
	argBias
	argHidden
	argCell
	argCount
)

// A problem is a layer, its operands, and the weight of each output in a loss.
type problem struct {
	ops.Recurrence
	inputs, units, batch, steps           int
	sequence, training, states, constantX bool

	args    [argCount][]float64
	weights []float64
}

func noise(random *rand.Rand, n int, spread float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64(float32((2*random.Float64() - 1) * spread))
	}
	return values
}

func newProblem(random *rand.Rand) *problem {
	coin := func() bool { return random.IntN(2) == 0 }
	size := func(limit int) int { return 1 + random.IntN([]int{3, limit}[random.IntN(2)]) }
	p := &problem{
		Recurrence: ops.Recurrence{Cell: ops.Cell(random.IntN(3)), Reverse: coin(), Activations: [3]ops.Fn{ops.FnSigmoid, ops.FnTanh, ops.FnTanh}},
		inputs:     size(20), units: size(40), batch: size(20), steps: size(9),
		sequence: coin(), training: coin(), states: coin(), constantX: coin(),
	}
	switch random.IntN(8) {
	case 0: // threads share out the units
		p.inputs, p.units, p.batch, p.steps = 50+size(30), 64+size(30), 5+size(3), size(3)
	case 1: // the samples come in groups, and the steps in stretches
		p.inputs, p.units, p.batch, p.steps = size(4), size(6), 60+size(80), 4+size(3)
	case 2:
		p.batch, p.steps = size(2), 60+size(20)
	}
	copy(p.Order[:], random.Perm(4))
	if p.Cell != ops.LSTM {
		copy(p.Order[:], append(random.Perm(2), 2))
	}
	if coin() && p.steps < 10 {
		others := []ops.Fn{ops.FnNone, ops.FnRelu, ops.FnTanh, ops.FnSigmoid}
		p.Activations = [3]ops.Fn{[]ops.Fn{ops.FnHardsigmoid, ops.FnSigmoid}[random.IntN(2)], others[random.IntN(4)], others[random.IntN(4)]}
	}
	for i, ne := range p.shapes() {
		spread := 1.0
		switch {
		case i == argInput || i == argFeedback:
			spread = 1 / math.Sqrt(float64(ne[1]))
		case i >= argHidden && !p.states:
			spread = 0
		}
		p.args[i] = noise(random, ne[0]*ne[1]*ne[2], spread)
	}
	p.weights = noise(random, len(p.exact(p.args)), 1)
	return p
}

func (p *problem) shapes() [argCount][3]int {
	rows, state := p.Cell.Gates()*p.units, [3]int{p.units, p.batch, 1}
	return [...][3]int{{p.inputs, p.batch, p.steps}, {rows, p.inputs, 1}, {rows, p.units, 1}, {p.Cell.BiasBlocks() * p.units, 1, 1}, state, state}
}

var exactActivations = map[ops.Fn]func(float64) float64{
	ops.FnNone:        func(x float64) float64 { return x },
	ops.FnRelu:        func(x float64) float64 { return max(x, 0) },
	ops.FnTanh:        math.Tanh,
	ops.FnSigmoid:     func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	ops.FnHardsigmoid: func(x float64) float64 { return min(max((x+3)/6, 0), 1) },
}

// exact follows the equations of ONNX's LSTM and GRU in float64. It returns the last hidden
// state, an LSTM's last cell, and the sequence if that is asked for.
func (p *problem) exact(args [argCount][]float64) []float64 {
	n, rows := p.units, p.Cell.Gates()*p.units
	f, g, h := exactActivations[p.Activations[0]], exactActivations[p.Activations[1]], exactActivations[p.Activations[2]]
	dot := func(arg, gate, unit int, v []float64) (sum float64) {
		for k, x := range v {
			sum += args[arg][k*rows+p.Order[gate]*n+unit] * x
		}
		return sum
	}
	hiddens, cells, sequence := slices.Clone(args[argHidden]), slices.Clone(args[argCell]), make([]float64, n*p.batch*p.steps)
	for i := range p.steps * p.batch {
		t, sample := i/p.batch, i%p.batch
		if p.Reverse {
			t = p.steps - 1 - t
		}
		x, hidden, cell := args[argX][(t*p.batch+sample)*p.inputs:][:p.inputs], hiddens[sample*n:][:n], cells[sample*n:][:n]
		before := slices.Clone(hidden)
		fromInput := func(gate, u int) float64 { return dot(argInput, gate, u, x) + args[argBias][p.Order[gate]*n+u] }
		sum := func(gate, u int) float64 { return fromInput(gate, u) + dot(argFeedback, gate, u, before) }
		scaled := make([]float64, n)
		for u := 0; p.Cell == ops.GRU && u < n; u++ {
			scaled[u] = f(sum(1, u)) * before[u]
		}
		for u := range n {
			if p.Cell == ops.LSTM {
				cell[u] = f(sum(1, u))*cell[u] + f(sum(0, u))*g(sum(2, u))
				hidden[u] = f(sum(3, u)) * h(cell[u])
				continue
			}
			recalled := dot(argFeedback, 2, u, scaled)
			if p.Cell == ops.LinearGRU {
				recalled = f(sum(1, u)) * (dot(argFeedback, 2, u, before) + args[argBias][3*n+u])
			}
			update := f(sum(0, u))
			hidden[u] = (1-update)*g(fromInput(2, u)+recalled) + update*before[u]
		}
		copy(sequence[(t*p.batch+sample)*n:], hidden)
	}
	if p.Cell == ops.LSTM {
		hiddens = append(hiddens, cells...)
	}
	if p.sequence {
		hiddens = append(hiddens, sequence...)
	}
	return hiddens
}

// varied returns the arrays whose gradients are wanted.
func (p *problem) varied() []int {
	args := []int{argInput, argFeedback, argBias}
	if !p.constantX {
		args = append(args, argX)
	}
	if p.states {
		args = append(args, argHidden, argCell)
	}
	return args
}

// compute returns what exact does, and then the gradients of the loss. It reports whether the layer was one node.
func (p *problem) compute(t require.TestingT, b *ggml.Backend) (results [][]float64, whole bool) {
	c, err := ggml.Init(256 << 20)
	require.NoError(t, err)
	defer c.Free()
	leaf := func(values []float64, ne [3]int) *ggml.Tensor {
		leaf, data := c.NewTensor3D(ggml.TypeF32, ne[0], ne[1], ne[2]), make([]float32, len(values))
		for i, v := range values {
			data[i] = float32(v)
		}
		require.NoError(t, leaf.SetF32(data))
		return leaf
	}
	var args [argCount]*ggml.Tensor
	for i, ne := range p.shapes() {
		args[i] = leaf(p.args[i], ne)
	}
	var first State
	if p.states {
		first = State{args[argHidden], args[argCell]}
	}
	layer := Layer{p.Recurrence, args[argInput], args[argFeedback], args[argBias], p.sequence, p.training}
	sequence, last := layer.Run(c, b, args[argX], first)
	outputs := last.Hidden
	for _, part := range []*ggml.Tensor{last.Cell, sequence} {
		if part != nil {
			outputs = c.Concat(outputs, part, 2)
		}
	}
	var wanted []*ggml.Tensor
	for _, i := range p.varied() {
		wanted = append(wanted, args[i])
	}
	grads, err := c.Grad(c.Sum(c.Mul(outputs, leaf(p.weights, [3]int{p.units, p.batch, outputs.Shape()[2]}))), wanted...)
	require.NoError(t, err)

	tensors := append([]*ggml.Tensor{outputs}, grads...)
	ballast := c.Sqr(c.NewTensor1D(ggml.TypeF32, program.HeavyGraph)) // a small graph would get one thread
	g, err := c.BuildForwardExpand(append(tensors, ballast)...)
	require.NoError(t, err)
	require.NoError(t, b.GraphCompute(g))
	for _, tensor := range tensors {
		data, err := tensor.GetF32()
		require.NoError(t, err)
		values := make([]float64, len(data))
		for i, v := range data {
			values[i] = float64(v)
		}
		results = append(results, values)
	}
	for i := range g.NNodes() {
		whole = whole || g.Node(i).Op() == ggml.OpCustom
	}
	return results, whole
}

// slope returns the derivative of the loss in float64, as one array moves in some direction.
func (p *problem) slope(arg int, direction []float64) float64 {
	const step = 1e-7
	lossAt := func(distance float64) float64 {
		args := p.args
		args[arg] = floats.AddScaledTo(make([]float64, len(direction)), args[arg], distance, direction)
		return floats.Dot(p.exact(args), p.weights)
	}
	return (lossAt(step) - lossAt(-step)) / (2 * step)
}

func near(t require.TestingT, want, got []float64, what string) {
	require.Len(t, got, len(want), what)
	require.LessOrEqual(t, floats.Distance(want, got, 2), 1e-5*(floats.Norm(want, 2)+1), what)
}

func cpu(t *testing.T, level ggml.Accel) *ggml.Backend {
	b, err := ggml.BackendCPUInit(ggml.Accelerator(level), ggml.Threads(1))
	if errors.Is(err, ggml.ErrUnsupported) {
		t.Logf("not testing level %d: %v", level, err)
		return nil
	}
	require.NoError(t, err)
	t.Cleanup(b.Free)
	return b
}

func TestKernelsAndOrdinaryOpsAgreeWithFloat64(t *testing.T) {
	plain := cpu(t, ggml.AccelOff)
	backends := map[string]*ggml.Backend{"portable": cpu(t, ggml.AccelPortable), "AVX2": cpu(t, ggml.AccelAVX2), "AVX-512": cpu(t, ggml.AccelAVX512)}
	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		p := newProblem(random)
		unrolled, whole := p.compute(t, plain)
		require.False(t, whole)
		exact := p.exact(p.args)
		near(t, exact, unrolled[0], "ordinary ops")
		for i, arg := range p.varied() {
			direction := noise(random, len(p.args[arg]), 1)
			require.InDelta(t, p.slope(arg, direction), floats.Dot(direction, unrolled[1+i]), 1e-4*(floats.Norm(unrolled[1+i], 2)+1), "array %d", arg)
		}

		threads := 2 + random.IntN(3)
		for name, b := range backends {
			if b == nil {
				continue
			}
			require.NoError(t, b.CPUSetNThreads(1))
			alone, whole := p.compute(t, b)
			require.True(t, whole)
			near(t, exact, alone[0], name)
			for i := range alone {
				near(t, unrolled[i], alone[i], fmt.Sprintf("%s, result %d", name, i))
			}
			require.NoError(t, b.CPUSetNThreads(threads))
			together, _ := p.compute(t, b)
			require.True(t, slices.EqualFunc(alone, together, slices.Equal), "%s differs on %d threads", name, threads)
		}
	})
}

func smallLayer(c *ggml.Context) Layer {
	return Layer{
		Recurrence: ops.Recurrence{Cell: ops.GRU, Order: [4]int{0, 1, 2}, Activations: [3]ops.Fn{ops.FnSigmoid, ops.FnTanh}},
		Input:      c.NewTensor2D(ggml.TypeF32, 6, 3), Feedback: c.NewTensor2D(ggml.TypeF32, 6, 2), Bias: c.NewTensor1D(ggml.TypeF32, 6),
	}
}

func TestWhatTheKernelLacksIsUnrolled(t *testing.T) {
	c, err := ggml.Init(1 << 20)
	require.NoError(t, err)
	defer c.Free()
	for name, change := range map[string]func(*Layer){
		"another activation":  func(l *Layer) { l.Activations[1] = ops.FnSilu },
		"the candidate first": func(l *Layer) { l.Order = [4]int{1, 2, 0} },
	} {
		l := smallLayer(c)
		change(&l)
		_, last := l.Run(c, cpu(t, ggml.AccelAuto), c.NewTensor3D(ggml.TypeF32, 3, 4, 5), State{})
		assert.Equal(t, ggml.OpAdd, last.Hidden.Op(), name)
	}
}

func TestMisfitsAreRefused(t *testing.T) {
	c, err := ggml.Init(1 << 20)
	require.NoError(t, err)
	defer c.Free()
	x, plain, fast := c.NewTensor3D(ggml.TypeF32, 3, 4, 5), cpu(t, ggml.AccelOff), cpu(t, ggml.AccelAuto)
	for name, change := range map[string]func(*Layer, *State){
		"input":    func(l *Layer, _ *State) { l.Input = l.Feedback },
		"feedback": func(l *Layer, _ *State) { l.Cell, l.Order[3] = ops.LSTM, 3 },
		"bias":     func(l *Layer, _ *State) { l.Cell = ops.LinearGRU },
		"order":    func(l *Layer, _ *State) { l.Order[0] = 1 },
		"state":    func(l *Layer, s *State) { s.Hidden = l.Bias },
	} {
		for _, b := range []*ggml.Backend{plain, fast} {
			l, first := smallLayer(c), State{}
			change(&l, &first)
			_, last := l.Run(c, b, x, first)
			require.ErrorIs(t, last.Hidden.Err(), ggml.ErrShape, name)
		}
	}

	l := smallLayer(c)
	_, last := l.Run(c, fast, x, State{})
	g, err := c.BuildForwardExpand(last.Hidden)
	require.NoError(t, err)
	require.ErrorIs(t, plain.GraphCompute(g), ggml.ErrUnsupported)
	require.NoError(t, fast.GraphCompute(g))
}
