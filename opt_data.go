package ggml

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

// OptDataset holds datapoints and their labels in host memory, and an order in
// which to take them. Shuffling changes the order and leaves the tensors alone.
type OptDataset struct {
	ctx          *Context
	data, labels *Tensor
	shardSize    int

	mu      sync.Mutex
	shards  []int // the order of the whole shards; any datapoints left over come last
	staging []byte
	weights *Tensor // made when first asked for
}

// OptDatasetInit returns a dataset of nData datapoints, all zero, of neDatapoint
// elements and neLabel label elements each (ggml_opt_dataset_init). With neLabel
// 0 it has no labels. Shuffling keeps runs of nDataShard datapoints together.
func OptDatasetInit(typeData, typeLabel Type, neDatapoint, neLabel, nData, nDataShard int) (*OptDataset, error) {
	d, err := newOptDataset(typeData, typeLabel, neDatapoint, neLabel, nData, nDataShard)
	return d, newError(err)
}

func newOptDataset(typeData, typeLabel Type, neDatapoint, neLabel, nData, shardSize int) (*OptDataset, error) {
	if neDatapoint < 1 || neLabel < 0 || nData < 1 || nData > math.MaxInt32 || shardSize < 1 {
		return nil, fault.Invalid(ErrShape, "%d datapoints of %d elements and %d label elements in shards of %d; "+
			"only the labels may be empty, and the limit is %d datapoints", nData, neDatapoint, neLabel, shardSize, math.MaxInt32)
	}
	if neLabel == 0 {
		typeLabel = TypeF32
	}
	data, dataErr := capi.NewDesc(typeData.c(), [4]int{neDatapoint, nData, 1, 1})
	labels, labelErr := capi.NewDesc(typeLabel.c(), [4]int{neLabel, nData, 1, 1})
	if err := cmp.Or(dataErr, labelErr, room.Check(8*(nData/shardSize))); err != nil {
		return nil, err
	}
	c, err := Init(align(data.NBytes()) + align(labels.NBytes()) + align(f32Size*nData) + 3*tensorOverhead)
	if err != nil {
		return nil, err
	}
	d := &OptDataset{ctx: c, data: c.newLeaf(typeData, data.Ne), shardSize: shardSize, shards: make([]int, nData/shardSize)}
	if neLabel > 0 {
		d.labels = c.newLeaf(typeLabel, labels.Ne)
	}
	for i := range d.shards {
		d.shards[i] = i
	}
	return d, nil
}

// Err returns ErrFreed if the dataset can no longer be used, and otherwise nil.
func (d *OptDataset) Err() error { return newError(d.check()) }

func (d *OptDataset) check() error {
	if d == nil || d.ctx == nil {
		return errNil("dataset")
	}
	if d.ctx.check() != nil {
		return fault.New(ErrFreed, "the dataset was freed")
	}
	return nil
}

// Free releases the dataset's memory (ggml_opt_dataset_free).
func (d *OptDataset) Free() {
	if d != nil {
		d.ctx.Free()
	}
}

// Ndata returns the number of datapoints, or 0 once the dataset is freed (ggml_opt_dataset_ndata).
func (d *OptDataset) Ndata() int {
	if d.check() != nil {
		return 0
	}
	return d.data.desc.Ne[1]
}

// Data returns the tensor to fill with one datapoint a row (ggml_opt_dataset_data).
func (d *OptDataset) Data() *Tensor {
	if err := d.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	return d.data
}

// Labels returns the tensor to fill with one label a row, or nil if the dataset
// has none (ggml_opt_dataset_labels). Labels for cross-entropy are one-hot.
func (d *OptDataset) Labels() *Tensor {
	if err := d.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	return d.labels
}

// Weights returns the F32 tensor, of shape (1,datapoints), to fill with the weight that each
// datapoint has in [OptLossTypeWeightedMSE] (ggml_opt_dataset_weights). They start as ones.
func (d *OptDataset) Weights() *Tensor {
	if err := d.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.weights == nil {
		weights := d.ctx.NewTensor2D(TypeF32, 1, d.Ndata())
		if err := weights.Fill(1); err != nil {
			return d.ctx.fail(err)
		}
		d.weights = weights
	}
	return d.weights
}

// DatasetShuffle shuffles the first n datapoints of d's order, a whole number
// of shards, or all of them if n is negative (ggml_opt_dataset_shuffle).
func (o *Opt) DatasetShuffle(d *OptDataset, n int) error {
	return newError(o.locked(func() error {
		switch err := d.check(); {
		case err != nil:
			return err
		case n < 0 || n == d.Ndata():
			n = d.Ndata()
		case n > d.Ndata():
			return fault.New(ErrIndex, "cannot shuffle %d of %d datapoints", n, d.Ndata())
		case n%d.shardSize != 0:
			return fault.New(ErrShape, "%d datapoints are not a whole number of shards of %d", n, d.shardSize)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		o.shuffler.Shuffle(d.shards[:n/d.shardSize])
		return nil
	}))
}

// GetBatch copies batch i of the dataset's order into data and labels, on any
// device (ggml_opt_dataset_get_batch). The size of data decides how many
// datapoints a batch has. labels is nil exactly if the dataset has none.
func (d *OptDataset) GetBatch(data, labels *Tensor, i int) error {
	size, err := d.batchSize(data, labels)
	if err == nil && (i < 0 || i >= d.Ndata()/size) {
		err = fault.New(ErrIndex, "%d datapoints make %d batches of %d, so there is no batch %d", d.Ndata(), d.Ndata()/size, size, i)
	}
	if err == nil {
		err = d.load(data, labels, i*size, size)
	}
	return newError(err, data, labels)
}

// batchSize returns the number of datapoints that the tensors hold, if they suit the dataset.
func (d *OptDataset) batchSize(data, labels *Tensor) (int, error) {
	if err := cmp.Or(d.check(), data.check()); err != nil {
		return 0, err
	}
	from := &d.data.desc
	size := data.Nelements() / from.Ne[0]
	switch {
	case data.desc.Type != from.Type:
		return 0, fault.New(ErrType, "the inputs are %v and the datapoints %v", data.desc.Type, from.Type)
	case size == 0 || data.Nelements() != size*from.Ne[0]:
		return 0, fault.New(ErrShape, "inputs of %v do not hold a whole number of datapoints of %d", &data.desc, from.Ne[0])
	case labels == nil && d.labels == nil:
		return size, nil
	case labels == nil:
		return 0, fault.New(ErrShape, "the dataset has labels, and nothing takes them")
	case d.labels == nil:
		return 0, fault.New(ErrShape, "the dataset has no labels")
	}
	if err := labels.check(); err != nil {
		return 0, err
	}
	switch from = &d.labels.desc; {
	case labels.desc.Type != from.Type:
		return 0, fault.New(ErrType, "the dataset's labels are %v, not %v", from.Type, labels.desc.Type)
	case labels.Nelements() != size*from.Ne[0]:
		return 0, fault.New(ErrShape, "%d labels of %d elements do not fill %v", size, from.Ne[0], &labels.desc)
	}
	return size, nil
}

// load copies n datapoints of the order, from start, into tensors that passed
// batchSize. Room left over is filled with the same datapoints again.
func (d *OptDataset) load(data, labels *Tensor, start, n int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.gather(data, d.data, start, n, 1); err != nil || labels == nil {
		return err
	}
	return d.gather(labels, d.labels, start, n, 1)
}

// loadWeights is load for the weights, into a tensor that has a run of entries for each of size datapoints.
func (d *OptDataset) loadWeights(to *Tensor, start, n, size int) error {
	from := d.Weights()
	if err := from.check(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.gather(to, from, start, n, to.Nelements()/size)
}

// gather collects the rows on the host, each so many times over, so that a device gets one transfer.
func (d *OptDataset) gather(to, from *Tensor, start, n, times int) error {
	size, row := to.desc.PackedSize(), from.desc.Nb[1]
	if err := room.Check(size); err != nil {
		return err
	}
	d.staging = slices.Grow(d.staging[:0], size)[:size]
	if err := from.withMemory(modeRead, func(_ *node, mem capi.Mem) error {
		if !mem.Host {
			return fault.New(ErrUnsupported, "a dataset's tensors must stay in host memory")
		}
		all := mem.Bytes(from.desc.NBytes())
		for k := range size / row {
			i := start + k/times%n
			if shard := i / d.shardSize; shard < len(d.shards) {
				i = d.shards[shard]*d.shardSize + i%d.shardSize
			}
			copy(d.staging[k*row:], all[i*row:][:row])
		}
		return nil
	}); err != nil {
		return err
	}
	return to.writeBytes(d.staging, 0)
}

// OptResult gathers the losses and predictions of batches. Its zero value is
// empty and ready for use, and a nil one reads as empty.
type OptResult struct {
	mu     sync.Mutex
	tally  fit.Tally
	summed bool // the loss is OptLossTypeSum
	freed  bool
}

// OptResultInit returns an empty result (ggml_opt_result_init).
func OptResultInit() *OptResult { return new(OptResult) }

// with calls f with r locked, or with an empty result if r is nil.
func (r *OptResult) with(f func(r *OptResult)) {
	if r == nil {
		r = new(OptResult)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r)
}

// admit reports whether batches with the given loss can join those in r.
func (r *OptResult) admit(lossType OptLossType) (err error) {
	r.with(func(r *OptResult) {
		summed := lossType == OptLossTypeSum
		switch {
		case r.freed:
			err = errResultFreed
		case r.tally.Datapoints > 0 && summed != r.summed:
			err = fault.New(ErrType, "a result cannot hold both summed and averaged losses; Reset it first")
		default:
			r.summed = summed
		}
	})
	return err
}

func (r *OptResult) add(meanLoss float64, n int, pred, want []int32) {
	r.with(func(r *OptResult) {
		r.tally.AddLoss(meanLoss, n)
		r.tally.AddPredictions(pred, want)
	})
}

// Reset empties the result (ggml_opt_result_reset).
func (r *OptResult) Reset() { r.with(func(r *OptResult) { r.tally = fit.Tally{} }) }

// Free empties the result for good (ggml_opt_result_free). A result holds only
// Go memory, so the call can be left out.
func (r *OptResult) Free() { r.with(func(r *OptResult) { r.tally, r.freed = fit.Tally{}, true }) }

var errResultFreed = fault.New(ErrFreed, "the result was freed")

// Err returns ErrFreed if the result is nil or freed, and otherwise nil.
func (r *OptResult) Err() (err error) {
	if r == nil {
		return newError(errNil("result"))
	}
	r.with(func(r *OptResult) {
		if r.freed {
			err = errResultFreed
		}
	})
	return newError(err)
}

// Ndata returns the number of datapoints seen (ggml_opt_result_ndata).
func (r *OptResult) Ndata() (n int) {
	r.with(func(r *OptResult) { n = r.tally.Datapoints })
	return n
}

// Loss returns the mean loss, or the total for OptLossTypeSum, and its standard
// error, which is NaN below two batches (ggml_opt_result_loss).
func (r *OptResult) Loss() (loss, uncertainty float64) {
	r.with(func(r *OptResult) {
		if loss, uncertainty = r.tally.Loss(); r.summed {
			n := float64(r.tally.Datapoints)
			loss, uncertainty = loss*n, uncertainty*n
		}
	})
	return loss, uncertainty
}

// Accuracy returns the fraction of right predictions and its standard error
// (ggml_opt_result_accuracy). Both are NaN unless the loss is cross-entropy.
func (r *OptResult) Accuracy() (accuracy, uncertainty float64) {
	r.with(func(r *OptResult) { accuracy, uncertainty = r.tally.Accuracy() })
	return accuracy, uncertainty
}

// Pred returns the predicted classes in the order of evaluation (ggml_opt_result_pred).
func (r *OptResult) Pred() (classes []int32) {
	r.with(func(r *OptResult) { classes = slices.Clone(r.tally.Predictions) })
	return classes
}
