package api

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/ref64"
	"github.com/ggml/ggml/internal/test/testenv"
)

const (
	eagerParams = 2
	eagerNudge  = 1e-7
)

// eagerValue is a square matrix as an eager library in float64 would have it.
type eagerValue struct {
	// worlds[0] is the value. In worlds[1+p], parameter p has been nudged along
	// a direction of its own, which gives the derivative along that direction.
	worlds [1 + eagerParams]ref64.T
	from   *lineage
	opaque bool // an in-place op that has no gradient went into it
}

func (v eagerValue) detached() eagerValue {
	for w := range v.worlds {
		v.worlds[w] = v.worlds[0]
	}
	v.opaque, v.from = false, &lineage{operands: []*lineage{v.from}}
	return v
}

func eagerApply(a, b eagerValue, f func(a, b ref64.T) ref64.T) eagerValue {
	v := eagerValue{from: resultOf(a.from, b.from), opaque: a.opaque || b.opaque}
	for w := range v.worlds {
		v.worlds[w] = f(a.worlds[w], b.worlds[w])
	}
	return v
}

// eagerCell is the memory that a tensor and its views share.
type eagerCell struct {
	eagerValue
	param    int  // or -1
	assigned bool // its value came from Assign
}

type eagerTensor struct {
	*ggml.Tensor
	cell                       *eagerCell
	view, transposed, detached bool
}

// eagerMachine makes the same calls on a dynamic context and on the model.
type eagerMachine struct {
	c          *ggml.Context
	backend    *ggml.Backend
	n          int
	rng        *rand.Rand
	tensors    []eagerTensor // the parameters come first
	directions [eagerParams]ref64.T
	slopes     [eagerParams]float64 // of the accumulated gradients, along the directions
	hasGrad    [eagerParams]bool
	optimizer  *ggml.Optimizer
	rules      [eagerParams]refOptimizer
	rule       staleness
	unread     []func(*rapid.T) // check the loss and gradients of the last Backward
}

func (m *eagerMachine) random() ref64.T {
	return ref64.New(ref64.Shape(m.n, m.n), func(ref64.Index) float64 { return float64(m.rng.IntN(513)-256) / 256 })
}

func eagerData(x ref64.T) eagerValue {
	return eagerValue{worlds: [1 + eagerParams]ref64.T{x}, from: new(lineage)}.detached()
}

func (m *eagerMachine) pick(t *rapid.T) eagerTensor {
	return m.tensors[rapid.IntRange(0, len(m.tensors)-1).Draw(t, "tensor")]
}

// add keeps a tensor, and lets the collector have an old one.
func (m *eagerMachine) add(x eagerTensor) {
	if m.tensors = append(m.tensors, x); len(m.tensors) > 10 {
		m.tensors = append(m.tensors[:eagerParams], m.tensors[eagerParams+1:]...)
	}
}

func (m *eagerMachine) addResult(x *ggml.Tensor, v eagerValue) {
	v.from.born = m.rule.updates
	m.add(eagerTensor{Tensor: x, cell: &eagerCell{eagerValue: v, param: -1}})
}

func (x eagerTensor) orient(v eagerValue) eagerValue {
	if x.transposed {
		for w := range v.worlds {
			v.worlds[w] = v.worlds[w].Transpose()
		}
	}
	return v
}

func (m *eagerMachine) get(x eagerTensor) eagerValue {
	v := x.orient(x.cell.eagerValue)
	if x.detached {
		return v.detached()
	}
	return v
}

// set gives x a value from the host, which leaves the old value of a parameter to what has read it.
func (m *eagerMachine) set(x eagerTensor, v eagerValue) {
	cell := x.cell
	if v = x.orient(v); cell.assigned {
		m.rule.overwrite(cell.from)
	}
	if p := cell.param; p >= 0 {
		v = eagerData(v.worlds[0])
		v.worlds[1+p] = v.worlds[0].Add(m.directions[p].Affine(eagerNudge, 0))
		v.from = &lineage{tracked: true, parameter: true}
	}
	v.from.born = m.rule.updates
	cell.eagerValue, cell.assigned = v, false
}

// update gives x a value that is computed. An assigned tensor keeps it.
func (m *eagerMachine) update(x eagerTensor, v eagerValue, assigned bool) {
	v.from.held = assigned && m.rule.promises(v.from)
	if x.cell.param >= 0 {
		m.rule.overwrite(x.cell.from)
	}
	m.set(x, v)
	x.cell.assigned = assigned && x.cell.param < 0
}

// succeeded fails the test on any error but the staleness that the rule allows one of the values.
func (m *eagerMachine) succeeded(t *rapid.T, err error, values ...eagerValue) bool {
	if errors.Is(err, ggml.ErrStale) && slices.ContainsFunc(values, func(v eagerValue) bool { return !m.rule.promises(v.from) }) {
		return false
	}
	require.NoError(t, err)
	return true
}

func (m *eagerMachine) newData(t *rapid.T) {
	x, values := m.c.NewTensor2D(ggml.TypeF32, m.n, m.n), m.random()
	if rapid.Bool().Draw(t, "zeros") {
		values = values.Affine(0, 0)
	} else {
		require.NoError(t, x.SetF32(values.Float32()))
	}
	m.addResult(x, eagerData(values))
}

// compute's ops keep their values within [-1, 1].
func (m *eagerMachine) compute(t *rapid.T) {
	c, a, b := m.c, m.pick(t), m.pick(t)
	switch x, y := c.Cont(a.Tensor), b.Tensor; rapid.IntRange(0, 2).Draw(t, "op") {
	case 0:
		m.addResult(c.Tanh(c.Add(x, y)), eagerApply(m.get(a), m.get(b), func(a, b ref64.T) ref64.T { return a.Add(b).Map(math.Tanh) }))
	case 1:
		m.addResult(c.Mul(c.Cos(x), y), eagerApply(m.get(a), m.get(b), func(a, b ref64.T) ref64.T { return a.Map(math.Cos).Mul(b) }))
	default:
		m.addResult(c.Scale(c.MulMat(a.Tensor, y), 1/float32(m.n)), eagerApply(m.get(a), m.get(b), func(a, b ref64.T) ref64.T {
			var product mat.Dense
			product.Mul(mat.NewDense(m.n, m.n, b.Data), mat.NewDense(m.n, m.n, a.Data).T())
			return ref64.T{Ne: a.Ne, Data: product.RawMatrix().Data}.Affine(1/float64(m.n), 0)
		}))
	}
}

func (m *eagerMachine) view(t *rapid.T) {
	x := m.pick(t)
	if x.view = true; rapid.Bool().Draw(t, "detach") {
		x.Tensor, x.detached = m.c.Detach(x.Tensor), true
	} else {
		x.Tensor, x.transposed = m.c.Transpose(x.Tensor), !x.transposed
	}
	m.add(x)
}

func (m *eagerMachine) write(t *rapid.T) {
	x, values := m.pick(t), m.random()
	old, start := m.get(x), rapid.IntRange(0, 1).Draw(t, "rows kept")*m.n
	copy(values.Data[:start], old.worlds[0].Data)
	if m.succeeded(t, x.SetData(values.Float32()[start:], 4*start), old) {
		m.set(x, eagerData(values))
	}
}

func (m *eagerMachine) inPlace(t *rapid.T) {
	x, y := m.pick(t), m.pick(t)
	var result *ggml.Tensor
	var v eagerValue
	if x.transposed || rapid.Bool().Draw(t, "copy") {
		result, v = m.c.Cpy(y.Tensor, x.Tensor), eagerApply(m.get(x), m.get(y), func(_, b ref64.T) ref64.T { return b })
	} else {
		result, v = m.c.MulInplace(x.Tensor, y.Tensor), eagerApply(m.get(x), m.get(y), ref64.T.Mul)
	}
	if m.succeeded(t, result.Err(), v) {
		v.opaque = v.opaque || x.view
		m.update(x, v, x.cell.assigned)
	}
}

func (m *eagerMachine) assign(t *rapid.T) {
	x, y := m.pick(t), m.pick(t)
	if x.view {
		return
	}
	v := m.get(y).detached()
	if m.succeeded(t, x.Assign(y.Tensor), v) {
		m.update(x, v, true)
	}
}

// place moves a parameter to the backend, which changes no value.
func (m *eagerMachine) place(t *rapid.T) {
	if x := m.pick(t); x.cell.param >= 0 && !x.view {
		require.NoError(t, x.Place(m.backend))
	}
}

// keepGradient keeps the sum of gradients so far, which later passes must not change.
func (m *eagerMachine) keepGradient(t *rapid.T) {
	x := m.tensors[0].Grad()
	g, _ := m.along(t, x, 0)
	bounded := eagerData(g.Map(math.Tanh))
	m.addResult(m.c.Tanh(m.c.Detach(x)), bounded)
}

func (m *eagerMachine) read(t *rapid.T) { m.check(t, m.pick(t)) }

func (m *eagerMachine) check(t *rapid.T, x eagerTensor) {
	got, err := x.GetF32()
	if !m.succeeded(t, err, x.cell.eagerValue) {
		return
	}
	x.cell.from.yours = x.cell.param < 0
	for i, want := range m.get(x).worlds[0].Data {
		if !(math.Abs(want-float64(got[i])) < 1e-3) {
			t.Fatalf("element %d is %v, want %v", i, got[i], want)
		}
	}
}

func (m *eagerMachine) eval(t *rapid.T) {
	a, b := m.pick(t), m.pick(t)
	if !m.succeeded(t, m.c.Eval(a.Tensor, b.Tensor), a.cell.eagerValue, b.cell.eagerValue) {
		return
	}
	for _, cell := range []*eagerCell{a.cell, b.cell} {
		cell.from.held = cell.assigned
		cell.from.yours = cell.from.yours || cell.param < 0 && !cell.assigned
	}
}

// churn reads unrelated results until the unused values have given back their memory.
func (m *eagerMachine) churn(t *rapid.T) {
	for range 3 {
		_, err := m.c.Neg(m.c.NewF32(1)).GetF32()
		require.NoError(t, err)
	}
}

// along returns a gradient, and its product with the direction of parameter p.
func (m *eagerMachine) along(t *rapid.T, grad *ggml.Tensor, p int) (ref64.T, float64) {
	got, err := grad.GetF32()
	require.NoError(t, err)
	g := ref64.New(ref64.Shape(m.n, m.n), func(i ref64.Index) float64 { return float64(got[i[1]*m.n+i[0]]) })
	return g, g.Mul(m.directions[p]).Total()
}

func (m *eagerMachine) backward(t *rapid.T) {
	a, b := m.pick(t), m.pick(t)
	v := eagerApply(m.get(a), m.get(b), func(a, b ref64.T) ref64.T { return ref64.Scalar(a.Mul(b).Total() / float64(m.n)) })
	slope := func(p int) float64 { return (v.worlds[1+p].Data[0] - v.worlds[0].Data[0]) / eagerNudge }
	loss := m.c.Scale(m.c.Sum(m.c.Mul(m.c.Cont(a.Tensor), b.Tensor)), 1/float32(m.n))
	if rapid.Bool().Draw(t, "evaluate first") && m.succeeded(t, m.c.Eval(loss), v) {
		m.churn(t)
	}
	m.checkLastPass(t)
	v.from.born = m.rule.updates
	due := m.rule.promisesGradient(v.from)
	grads, err := loss.Backward()
	if errors.Is(err, ggml.ErrNoGradient) && (v.opaque || slope(0) == 0 && slope(1) == 0) || errors.Is(err, ggml.ErrStale) && !due {
		m.rule.beginPass(new(lineage))
		return
	}
	require.NoError(t, err)
	m.rule.beginPass(v.from)
	m.unread = append(m.unread, func(t *rapid.T) {
		got, err := loss.GetF32()
		require.NoError(t, err)
		require.InDelta(t, v.worlds[0].Data[0], got[0], 1e-2)
	})
	for p := range eagerParams {
		g := grads[m.tensors[p].Tensor]
		m.hasGrad[p], m.slopes[p] = m.hasGrad[p] || g != nil, m.slopes[p]+slope(p)
		m.unread = append(m.unread, func(t *rapid.T) {
			got := 0.0
			if g != nil {
				_, got = m.along(t, g, p)
			}
			require.InDelta(t, slope(p), got, 2e-3, "gradient of parameter %d", p)
		})
	}
}

// checkLastPass reads the loss and the gradients of the last Backward, at the last moment that the rule allows.
func (m *eagerMachine) checkLastPass(t *rapid.T) {
	for _, check := range m.unread {
		check(t)
	}
	m.unread = nil
}

func (m *eagerMachine) step(t *rapid.T) {
	for p := range eagerParams {
		x := m.tensors[p]
		g, slope := m.along(t, x.Grad(), p)
		require.InDelta(t, m.slopes[p], slope, 2e-3, "accumulated gradient of parameter %d", p)
		if m.hasGrad[p] {
			m.update(x, eagerData(m.rules[p].step([]ref64.T{x.cell.worlds[0]}, []ref64.T{g})[0]), false)
		}
	}
	require.NoError(t, m.optimizer.Step())
	if rapid.Bool().Draw(t, "zero") {
		m.optimizer.ZeroGrad()
		m.slopes, m.hasGrad = [eagerParams]float64{}, [eagerParams]bool{}
	}
}

// A dynamic context must give what eager evaluation gives, whatever the order
// of calls. It may give ErrStale only for a value that the rule does not promise.
func TestDynamicContextMatchesAnEagerModel(t *testing.T) {
	backend, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	defer backend.Free()
	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		c, err := ggml.Init(0, ggml.Dynamic(backend))
		require.NoError(t, err)
		defer c.Free()
		// Results of the larger size are too big to be saved unasked, so they can go stale.
		m := &eagerMachine{c: c, backend: backend, n: rapid.SampledFrom([]int{2, 3, 65, 65}).Draw(t, "size"), rng: rand.New(rand.NewPCG(1, 2))}
		var params []*ggml.Tensor
		for p := range eagerParams {
			m.newData(t)
			x := m.tensors[p]
			require.NoError(t, x.SetParam())
			x.cell.param, m.directions[p], m.rules[p] = p, m.random(), refOptimizer{rate: 0.01, momentum: 0.5}
			m.set(x, x.cell.eagerValue)
			params = append(params, x.Tensor)
		}
		m.optimizer, err = ggml.NewSGD(params, ggml.LearningRate(0.01), ggml.Momentum(0.5))
		require.NoError(t, err)

		t.Repeat(map[string]func(*rapid.T){
			"data": m.newData, "compute": m.compute, "compute again": m.compute, "view": m.view, "write": m.write,
			"in place": m.inPlace, "assign": m.assign, "read": m.read, "eval": m.eval, "backward": m.backward, "step": m.step,
			"place": m.place, "keep gradient": m.keepGradient, "churn": m.churn,
			"train": func(t *rapid.T) { m.compute(t); m.backward(t); m.step(t) },
		})
		runtime.GC()
		m.checkLastPass(t)
		for _, x := range m.tensors {
			m.check(t, x)
		}
	})
}
