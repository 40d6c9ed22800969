package conformance

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fit"
)

func init() {
	declare(Difference{
		Name:      "short-batch",
		Functions: []string{"ggml_opt_fit", "ggml_fit_opt", "ggml_opt_epoch"},
		Condition: "The batch does not divide the data",
		Reason:    "The last batch is short, and every datapoint is used. ggmlR fails, or leaves the rest untrained.",
		expect: func(c *call) (any, bool) {
			if c.fn == "ggml_opt_epoch" {
				return expectWholeEpoch(c)
			}
			return expectFit(c, func(n, batch int) bool { return n%batch != 0 })
		},
	}, Difference{
		Name:      "physical-batch",
		Functions: []string{"ggml_fit_opt"},
		Condition: "The inputs hold several datapoints in fewer than four dimensions",
		Reason:    "It updates after every logical batch, as `ggml_opt_fit` does. ggmlR takes such inputs for one datapoint, and updates too rarely.",
		expect: func(c *call) (any, bool) {
			inputs, width := arg[*ggml.Tensor](c, "inputs"), arg[*ggml.OptDataset](c, "dataset").Data().Shape()[0]
			return expectFit(c, func(_, _ int) bool { return inputs.Shape()[3] == 1 && inputs.Nelements() > width })
		},
	})
}

// expectWholeEpoch expects the results, which must be new, to have seen every datapoint.
func expectWholeEpoch(c *call) (any, bool) {
	d, split := arg[*ggml.OptDataset](c, "dataset"), arg[int](c, "idata_split")
	n := d.Ndata()
	if n == 0 || split > n {
		return nil, false
	}
	if split < 0 {
		split = n
	}
	size := arg[*ggml.Opt](c, "opt_ctx").Inputs().Nelements() / d.Data().Shape()[0]
	return property(func(any) error {
		train, eval := arg[*ggml.OptResult](c, "result_train"), arg[*ggml.OptResult](c, "result_eval")
		return labelled("datapoints seen", c.match([]int{train.Ndata(), eval.Ndata()}, list([]int{split, n - split})))
	}), size > 0 && (n%size != 0 || split%size != 0)
}

// expectFit expects the history and the weights of a [referenceFit], if the
// condition holds for the number of datapoints and the logical batch.
func expectFit(c *call, condition func(n, batch int) bool) (any, bool) {
	n, batch, lossType := arg[*ggml.OptDataset](c, "dataset").Ndata(), arg[int](c, "nbatch_logical"), arg[ggml.OptLossType](c, "loss_type")
	supervised := lossType == ggml.OptLossTypeMSE || lossType == ggml.OptLossTypeCrossEntropy
	if n == 0 || batch < 1 || !condition(n, batch) || !supervised || c.has("callbacks") && len(arg[[]any](c, "callbacks")) > 0 {
		return nil, false
	}
	return property(func(got any) error {
		f := newReferenceFit(c)
		err := c.match(got, historyTable(c.fn, f.run(n, batch)))
		c.trained = map[*ggml.Tensor][]float64{}
		for param, standIn := range f.params {
			values, readErr := valuesOf(param)
			want, wantErr := valuesOf(standIn)
			c.trained[param] = want
			err = cmp.Or(err, readErr, wantErr, c.match(values, list(want)))
		}
		return err
	}), true
}

// A referenceFit trains a trace's model without Opt. It starts from the weights
// that the trace wrote, and builds the model anew in a dynamic context for each
// logical batch, at that batch's true size.
type referenceFit struct {
	*call
	ctx       *ggml.Context
	dataset   *ggml.OptDataset
	model     []*call
	leaves    map[*ggml.Tensor]*ggml.Tensor // the stand-in for each constant and parameter
	params    map[*ggml.Tensor]*ggml.Tensor
	optimizer *ggml.Optimizer
}

func newReferenceFit(c *call) *referenceFit {
	f := &referenceFit{
		call: c, ctx: c.scratch(), dataset: arg[*ggml.OptDataset](c, "dataset"),
		leaves: map[*ggml.Tensor]*ggml.Tensor{}, params: map[*ggml.Tensor]*ggml.Tensor{},
	}
	var params []*ggml.Tensor
	for _, e := range c.ancestry(arg[*ggml.Tensor](c, "outputs")) {
		if len(e.operands()) > 0 {
			f.model = append(f.model, e)
			continue
		}
		leaf := e.result.(*ggml.Tensor)
		if leaf == arg[*ggml.Tensor](c, "inputs") {
			continue
		}
		f.leaves[leaf] = f.tensor(c.shadowOf(leaf).ours, leaf.Shape())
		if leaf.IsParam() {
			mustWork(f.leaves[leaf].SetParam())
			f.params[leaf], params = f.leaves[leaf], append(params, f.leaves[leaf])
		}
	}
	newOptimizer := ggml.NewAdam
	if arg[ggml.OptOptimizerType](c, "optimizer") == ggml.OptOptimizerTypeSGD {
		newOptimizer = ggml.NewSGD
	}
	var err error
	f.optimizer, err = newOptimizer(params, ggml.LearningRate(1e-3))
	mustWork(err)
	return f
}

func (f *referenceFit) tensor(values []float64, ne [4]int) *ggml.Tensor {
	t := f.ctx.NewTensor4D(ggml.TypeF32, ne[0], ne[1], ne[2], ne[3])
	mustWork(t.SetF32(as[[]float32](f.replay, list(values))))
	return t
}

func (f *referenceFit) run(n, batch int) (history []ggml.OptEpochLog) {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	shuffler, split := fit.NewShuffler(fit.DefaultSeed), fit.Split(n, batch, arg[float32](f.call, "val_split"))
	if batch < n || split < n {
		shuffler.Shuffle(order)
	}
	for epoch := range arg[int](f.call, "nepoch") {
		if batch < split {
			shuffler.Shuffle(order[:split])
		}
		log := ggml.OptEpochLog{Epoch: epoch + 1}
		log.TrainLoss, log.TrainAccuracy = f.pass(order[:split], batch, true)
		log.ValLoss, log.ValAccuracy = f.pass(order[split:], batch, false)
		history = append(history, log)
	}
	return history
}

// pass returns the mean loss and the accuracy over the datapoints; each is NaN if there is none.
func (f *referenceFit) pass(datapoints []int, size int, train bool) (loss, accuracy float64) {
	classify := arg[ggml.OptLossType](f.call, "loss_type") == ggml.OptLossTypeCrossEntropy
	for batch := range slices.Chunk(datapoints, size) {
		outputs, labels := f.forward(f.rows(f.dataset.Data(), batch)), f.rows(f.dataset.Labels(), batch)
		cost := f.ctx.Scale(f.ctx.Sum(f.ctx.Sqr(f.ctx.Sub(outputs, labels))), 1/float32(labels.Nelements()))
		if classify {
			cost = f.ctx.CrossEntropyLoss(outputs, labels)
			accuracy += float64(agreeing(outputs, labels))
		}
		value, err := valuesOf(cost)
		mustWork(err)
		if loss += value[0] * float64(len(batch)); train {
			grads, err := cost.Backward()
			mustWork(cmp.Or(err, f.optimizer.StepWith(grads)))
		}
	}
	if !classify {
		accuracy = math.NaN()
	}
	return loss / float64(len(datapoints)), accuracy / float64(len(datapoints))
}

// rows returns the given rows of one of the dataset's tensors.
func (f *referenceFit) rows(t *ggml.Tensor, batch []int) *ggml.Tensor {
	all, err := valuesOf(t)
	mustWork(err)
	var values []float64
	width := t.Shape()[0]
	for _, i := range batch {
		values = append(values, all[i*width:][:width]...)
	}
	return f.tensor(values, [4]int{width, len(batch), 1, 1})
}

func (f *referenceFit) forward(inputs *ggml.Tensor) *ggml.Tensor {
	built := map[*ggml.Tensor]*ggml.Tensor{arg[*ggml.Tensor](f.call, "inputs"): inputs}
	for _, e := range f.model {
		built[e.result.(*ggml.Tensor)] = e.again(f.ctx, func(t *ggml.Tensor) *ggml.Tensor { return cmp.Or(built[t], f.leaves[t]) })
	}
	return built[arg[*ggml.Tensor](f.call, "outputs")]
}

// agreeing counts the rows whose largest elements are at the same place in both tensors.
func agreeing(a, b *ggml.Tensor) (n int) {
	x, errX := valuesOf(a)
	y, errY := valuesOf(b)
	mustWork(cmp.Or(errX, errY))
	for width, i := a.Shape()[0], 0; i < len(x); i += width {
		if floats.MaxIdx(x[i:][:width]) == floats.MaxIdx(y[i:][:width]) {
			n++
		}
	}
	return n
}
