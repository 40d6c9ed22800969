package ag

import (
	"iter"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/training"
)

// DataLoader cuts a data set into batches.
type DataLoader struct {
	c                 *Context
	x, y              columns
	batchSize         int
	inOrder, keepLast bool
	team              *training.Team // that shares each batch, if any
}

// A LoaderOption configures [Context.DataLoader].
type LoaderOption func(*DataLoader)

// NoShuffle keeps the samples in their order.
func NoShuffle() LoaderOption { return func(l *DataLoader) { l.inOrder = true } }

// KeepLast also yields a last batch that is short, which is otherwise left out.
func KeepLast() LoaderOption { return func(l *DataLoader) { l.keepLast = true } }

// DataLoader returns a loader over a copy of the inputs x and the targets y,
// which may be nil. Samples are the columns of a matrix, or lie along the last
// dimension of a tensor that has more. A y of one column, such as
// [Context.Indices] makes, holds one label a sample. It ports ag_dataloader.
func (c *Context) DataLoader(x, y *ggml.Tensor, batchSize int, opts ...LoaderOption) (*DataLoader, error) {
	l := &DataLoader{c: c, batchSize: batchSize}
	for _, opt := range opts {
		if opt != nil {
			opt(l)
		}
	}
	if err := l.x.read(x, max(1, x.NDims()-1)); err != nil {
		return nil, err
	}
	if y != nil {
		axis := y.NDims() - 1
		if l.x.samples() == 1 {
			axis = 3
		}
		if err := l.y.read(y, axis); err != nil {
			return nil, err
		}
		if l.y.samples() != l.x.samples() {
			return nil, fault.New(ggml.ErrShape, "ag.DataLoader: x (%s) has %d samples, but y (%s) has %d",
				size(x), l.x.samples(), size(y), l.y.samples())
		}
	}
	if l.NBatches() == 0 {
		return nil, fault.New(ggml.ErrShape, "ag.DataLoader: %d samples make no batch of %d; choose a size from 1 to %[1]d",
			l.x.samples(), batchSize)
	}
	if err := room.Check(8, l.x.samples()); err != nil { // for the order of an epoch
		return nil, err
	}
	return l, nil
}

// NBatches returns the number of batches in an epoch.
func (l *DataLoader) NBatches() int {
	if l == nil || l.batchSize < 1 {
		return 0
	}
	n := l.x.samples() / l.batchSize
	if l.keepLast && l.x.samples()%l.batchSize != 0 {
		n++
	}
	return n
}

// Epoch yields the inputs and targets of each batch, in a new order each time
// it is ranged over. The targets are nil if the loader has none.
func (l *DataLoader) Epoch() iter.Seq2[*ggml.Tensor, *ggml.Tensor] {
	return func(yield func(x, y *ggml.Tensor) bool) {
		if l.NBatches() == 0 {
			return
		}
		order := make([]int, l.x.samples())
		for i := range order {
			order[i] = i
		}
		if !l.inOrder {
			l.c.random().Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		}
		for range l.NBatches() {
			batch := order[:min(l.batchSize, len(order))]
			order = order[len(batch):]
			from, to := l.team.Share(len(batch), 1)
			if !yield(l.x.gather(l.c, batch[from:to]), l.y.gather(l.c, batch[from:to])) {
				return
			}
		}
	}
}

// columns is a host copy of an F32 or I32 tensor whose samples lie along one axis.
type columns struct {
	floats []float32
	ints   []int32
	shape  [4]int
	axis   int
}

func (d *columns) read(t *ggml.Tensor, axis int) (err error) {
	d.shape, d.axis = t.Shape(), axis
	if t.Type() == ggml.TypeI32 {
		d.ints, err = t.GetI32()
	} else {
		d.floats, err = t.GetF32()
	}
	return err
}

func (d *columns) samples() int { return d.shape[d.axis] }

func (d *columns) gather(c *Context, batch []int) *ggml.Tensor {
	shape := d.shape
	shape[d.axis] = len(batch)
	if err := room.Check(4, shape[0], shape[1], shape[2], shape[3]); err != nil {
		return c.GGML().Fail(err)
	}
	switch {
	case len(batch) == 0:
	case d.floats != nil:
		return c.Tensor(pick(d.floats, d.samples(), batch), shape[:]...)
	case d.ints != nil:
		t := c.newTensor(ggml.TypeI32, 1, shape[:])
		return c.unless(t.SetI32(pick(d.ints, d.samples(), batch)), t)
	}
	return nil
}

func pick[T any](values []T, samples int, batch []int) []T {
	width := len(values) / samples
	picked := make([]T, 0, width*len(batch))
	for _, i := range batch {
		picked = append(picked, values[i*width:(i+1)*width]...)
	}
	return picked
}
