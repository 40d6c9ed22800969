package api

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/ref64"
	"github.com/ggml/ggml/internal/test/testenv"
)

// An extreme is put into one element of an operand, or as a tie into all of them.
type extreme struct {
	name  string // as the manual's table spells it
	value float64
	tied  bool
}

const large = float64(float32(1e20))

var extremes = []extreme{
	{"NaN", math.NaN(), false}, {"Inf", math.Inf(1), false}, {"Inf", math.Inf(-1), false}, {"Inf", math.Inf(-1), true},
	{"0", 0, false}, {"0", math.Copysign(0, -1), false}, {"0", 0, true},
	{"1e20", large, false}, {"1e20", -large, false}, {"ties", 0.625, true},
}

// farOut stands in for an infinity where float64 is to give the limit.
const farOut = 1e30

// A trial is a case with an extreme in element at of one operand.
type trial struct {
	gradCase
	extreme
	operand, at int
	x           []ref64.T
	weights     ref64.T // of the results, in the sum that is differentiated
}

func (gc gradCase) trials() (all []trial) {
	rng := rand.New(rand.NewPCG(3, 4))
	var ordinary []ref64.T
	for _, dims := range gc.dims {
		values := spreadValues(rng, ref64.Shape(dims...))
		if gc.positive {
			values = values.Map(math.Abs).Affine(1, 0.25)
		}
		ordinary = append(ordinary, values)
	}
	weights := spreadValues(rng, gc.model(ordinary).Ne)
	for i, operand := range ordinary {
		at := rng.IntN(len(operand.Data))
		for _, e := range extremes {
			x := slices.Clone(ordinary)
			if x[i] = with(operand, at, e.value); e.tied {
				x[i] = operand.Map(func(float64) float64 { return e.value })
			}
			all = append(all, trial{gc, e, i, at, x, weights})
		}
	}
	return all
}

func with(t ref64.T, at int, value float64) ref64.T {
	t = t.Clone()
	t.Data[at] = value
	return t
}

// modelWith evaluates the model with one element of x replaced.
func (tr trial) modelWith(x []ref64.T, operand, at int, value float64) []float64 {
	x = slices.Clone(x)
	x[operand] = with(x[operand], at, value)
	return tr.model(x).Data
}

// towardsLimit returns the operands with an infinite extreme made finite, at the given distance.
func (tr trial) towardsLimit(distance float64) []ref64.T {
	x := slices.Clone(tr.x)
	x[tr.operand] = x[tr.operand].Map(func(v float64) float64 { return min(max(v, -distance), distance) })
	return x
}

func (tr trial) tolerance(size float64) float64 {
	if tr.half {
		return 5e-3 * max(1, size)
	}
	return 2e-4 * max(1, size)
}

// near reports whether got is want as float32 would hold it.
func (tr trial) near(got float32, want float64) bool {
	return got == float32(want) || math.IsNaN(want) && math.IsNaN(float64(got)) ||
		!math.IsInf(want, 0) && math.Abs(float64(got)-want) <= tr.tolerance(math.Abs(want))
}

// wrongValue describes the first result that is neither float64's nor, for an infinite input, its limit.
func (tr trial) wrongValue(got []float32) string {
	want, limit := tr.model(tr.x).Data, tr.model(tr.towardsLimit(1e100)).Data
	for j, v := range got {
		if !tr.near(v, want[j]) && !tr.near(v, limit[j]) {
			return fmt.Sprintf("result %d is %v, not %v", j, v, want[j])
		}
	}
	return ""
}

// slopes returns the range between the two one-sided derivatives by one element, widened
// by what the differences may have lost. It is false if float64 knows no derivative there.
func (tr trial) slopes(x []ref64.T, operand, at int) (lo, hi float64, known bool) {
	v, y, exact := x[operand].Data[at], tr.model(x).Data, tr.model(tr.x).Data
	step := 1e-6 * max(1, math.Abs(v))
	marked := tr.modelWith(x, operand, at, math.NaN())
	var moved [4][]float64
	for i, by := range [4]float64{step, step / 2, -step, -step / 2} {
		moved[i] = tr.modelWith(x, operand, at, v+by)
	}
	for j, weight := range tr.weights.Data {
		if !math.IsNaN(marked[j]) { // so this result does not depend on the element
			continue
		}
		above, below, noise := moved[0][j]-y[j], moved[2][j]-y[j], 1e-14*max(1, math.Abs(y[j]))
		straight := func(whole, half float64) bool { return math.Abs(whole-2*half) <= 0.01*math.Abs(whole)+noise }
		if !straight(above, moved[1][j]-y[j]) || !straight(below, moved[3][j]-y[j]) || math.IsNaN(exact[j]) {
			return 0, 0, false
		}
		right, left, lost := weight*above/step, -weight*below/step, math.Abs(weight)*noise/step
		lo, hi = lo+min(left, right)-lost, hi+max(left, right)+lost
	}
	rounding := tr.tolerance(max(-lo, hi))
	return lo - rounding, hi + rounding, true
}

// A bound is what the gradient by one element must lie within.
type bound struct {
	operand, at int
	lo, hi      float64
}

// bounds looks at the extreme element, the one after it, and two more of each operand.
func (tr trial) bounds() (all []bound) {
	for i, operand := range tr.x {
		for _, at := range []int{tr.at, tr.at + 1, 0, len(operand.Data) - 1} {
			at %= len(operand.Data)
			lo, hi, known := tr.slopes(tr.towardsLimit(farOut), i, at)
			if math.IsInf(tr.value, 0) && max(-lo, hi) > math.Sqrt(farOut) { // it has no finite limit
				known = false
			}
			if known {
				all = append(all, bound{i, at, lo, hi})
			}
		}
	}
	return all
}

func wrongGradient(bounds []bound, got [][]float32) string {
	for _, b := range bounds {
		if v := got[b.operand][b.at]; !(v >= float32(b.lo) && v <= float32(b.hi)) {
			return fmt.Sprintf("element %d of operand %d gets %v, not %.5g to %.5g", b.at, b.operand, v, b.lo, b.hi)
		}
	}
	return ""
}

// compute returns the trial's result, and then its gradients.
func (tr trial) compute(t *testing.T, c *ag.Context) [][]float32 {
	b := &gradBuilder{Context: c.GGML(), t: t, leaves: c.GGML(), ag: c}
	var in []*ggml.Tensor
	for i, values := range tr.x {
		in = append(in, b.floats(values))
		require.NoError(t, in[i].SetParam())
		defer in[i].Free()
	}
	results := []*ggml.Tensor{b.Cont(tr.ops(b, in))}
	if !tr.stepwise {
		results = append(results, b.grad(b.Sum(b.Mul(results[0], b.floats(tr.weights))), in...)...)
	}
	require.NoError(t, b.Eval(results...))
	return b.values(results...)
}

// A difference is one op's departure from float64 for one kind of input, in its value or its gradient.
type difference struct{ op, input, in string }

// documentedDifferences reads the table of docs/numerics.md.
func documentedDifferences(t *testing.T) map[difference]bool {
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "numerics.md"))
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(text), "## Differences from float64")
	table, _, _ = strings.Cut(table, "\n## ")
	listed, quoted := map[difference]bool{}, regexp.MustCompile("`(.*?)`")
	for row := range strings.Lines(table) {
		if cells := strings.Split(row, "|"); strings.HasPrefix(row, "| `") {
			for _, op := range quoted.FindAllStringSubmatch(cells[1], -1) {
				for input := range strings.SplitSeq(strings.TrimSpace(cells[2]), ", ") {
					for in := range strings.SplitSeq(strings.TrimSpace(cells[3]), ", ") {
						listed[difference{plainName(op[1]), input, in}] = true
					}
				}
			}
		}
	}
	return listed
}

// plainName makes GegluQuick, GEGLU_QUICK and an in-place form the same.
func plainName(op string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "Inplace", "").Replace(op))
}

var opNames = regexp.MustCompile(`(ag\.)?[A-Z]\w*`)

// differs reports whether the manual lists this trial's difference, for an op that the case is named after.
func (tr trial) differs(documented map[difference]bool, in string) bool {
	return slices.ContainsFunc(opNames.FindAllString(tr.gradCase.name, -1), func(op string) bool {
		return documented[difference{plainName(op), tr.extreme.name, in}]
	})
}

func TestExtremeValuesAgainstFloat64(t *testing.T) {
	documented, contexts := documentedDifferences(t), map[string]*ag.Context{}
	for name, accel := range map[string]ggml.Accel{"accelerated": ggml.AccelAuto, "plain": ggml.AccelOff} {
		backend, err := ggml.BackendCPUInit(ggml.Accelerator(accel), ggml.Threads(1))
		require.NoError(t, err)
		t.Cleanup(backend.Free)
		contexts[name], err = ag.New(ag.Backend(backend))
		require.NoError(t, err)
		t.Cleanup(contexts[name].Free)
	}

	compared := 0
	for _, gc := range slices.Concat(ruleGradCases(), extremeOnlyCases(t)) {
		for _, tr := range gc.trials() {
			var bounds []bound
			if !tr.stepwise {
				bounds = tr.bounds()
			}
			compared += len(bounds)
			for kernels, c := range contexts {
				got := tr.compute(t, c)
				for in, problem := range map[string]string{"value": tr.wrongValue(got[0]), "gradient": wrongGradient(bounds, got[1:])} {
					if problem != "" && !tr.differs(documented, in) {
						t.Errorf("%s, %s, %v in element %d of operand %d, %s kernels: %s", gc.name, in, tr.extreme, tr.at, tr.operand, kernels, problem)
					}
				}
			}
		}
	}
	assert.Greater(t, compared, 10_000, "gradients for which float64 has an answer")
}

func TestCrossEntropyOfAnImpossibleClass(t *testing.T) {
	for _, accel := range []ggml.Accel{ggml.AccelAuto, ggml.AccelPortable} {
		w, inf := pooledWorkbench(t), float32(math.Inf(1))
		var err error
		w.cpu, err = ggml.BackendCPUInit(ggml.Accelerator(accel))
		require.NoError(t, err)
		t.Cleanup(w.cpu.Free)
		loss := func(logits []float32, labels ...float32) float64 {
			return float64(w.compute(w.CrossEntropyLoss(w.vector(logits...), w.vector(labels...)))[0])
		}
		assert.InDelta(t, math.Log1p(math.E), loss([]float32{1, -inf, 2}, 1, 0, 0), 1e-6)
		assert.Zero(t, loss([]float32{3e38, -3e38}, 1, 0))
		assert.Equal(t, math.Inf(1), loss([]float32{1, -inf, 2}, 0, 1, 0))
		assert.True(t, math.IsNaN(loss([]float32{1, inf - inf}, 1, 0)))
	}
}

func TestTheSlopeOfGeluFarOut(t *testing.T) {
	w, inf := dynamicWorkbench(t), float32(math.Inf(1))
	for _, gelu := range []func(*ggml.Tensor) *ggml.Tensor{w.Gelu, w.GeluErf, w.GeluQuick} {
		x := w.param(1e20, -1e20, 3e38, -3e38, inf, -inf, inf-inf)
		grads, err := w.Grad(w.Sum(gelu(x)), x)
		require.NoError(t, err)
		slopes := w.get(grads[0])
		assert.Equal(t, []float32{1, 0, 1, 0, 1, 0}, slopes[:6])
		assert.True(t, math.IsNaN(float64(slopes[6])))
	}
}
