package nn

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// Data is a model's inputs or targets for a number of samples. Make it with
// [Values], [Rows], [Matrix] or [Labels], and [Join] those of a model that has several.
type Data struct {
	columns []column
	err     error
}

// Number is an element type that [Data] can be made from.
type Number interface {
	~float32 | ~float64 | ~int | ~int32 | ~int64 | ~uint8
}

// Values is one sample after another, in a flat slice. A []float32 is not
// copied, so leave it unchanged while it is in use.
func Values[T Number](values []T) Data { return Data{columns: []column{{values: toFloats(values)}}} }

// Rows is a slice for each sample.
func Rows[T Number](rows [][]T) Data {
	var all column
	for i, row := range rows {
		if all.width = len(rows[0]); len(row) != all.width {
			return Data{err: fault.New(ggml.ErrShape, "row %d has %d values, but row 0 has %d", i, len(row), all.width)}
		}
		all.values = append(all.values, toFloats(row)...)
	}
	return Data{columns: []column{all}}
}

// Matrix is a row for each sample.
func Matrix(m mat.Matrix) Data {
	if dense, ok := m.(*mat.Dense); m == nil || (ok && dense == nil) {
		return Data{err: fault.New(ggml.ErrShape, "the matrix is nil")}
	}
	n, _ := m.Dims()
	rows := make([][]float64, n)
	for i := range rows {
		rows[i] = mat.Row(nil, i, m)
	}
	return Rows(rows)
}

// Labels is the class of each sample, from 0, as a target in place of one-hot
// rows. An output that is a sequence takes a label for each step.
func Labels[T Number](labels []T) Data {
	return Data{columns: []column{{values: toFloats(labels), labels: true}}}
}

// Join is the data for several inputs, or several outputs, in the model's order.
func Join(parts ...Data) Data {
	var joined Data
	for _, part := range parts {
		if part.err != nil {
			return part
		}
		joined.columns = append(joined.columns, part.columns...)
	}
	return joined
}

func toFloats[T Number](values []T) []float32 {
	if same, ok := any(values).([]float32); ok {
		return same
	}
	floats := make([]float32, len(values))
	for i, v := range values {
		floats[i] = float32(v)
	}
	return floats
}

// column is the data of one input or output.
type column struct {
	values []float32
	width  int // of a sample; 0 until a model says what it is
	labels bool
}

// fit returns d cut into samples of the given width, each value from lo to hi.
func (d column) fit(width int, lo, hi float32) (column, error) {
	switch {
	case len(d.values) == 0:
		return d, fault.New(ggml.ErrShape, "there are no samples")
	case d.width != 0 && d.width != width:
		return d, fault.New(ggml.ErrShape, "a sample has %d values, but the rows given have %d", width, d.width)
	case len(d.values)%width != 0:
		return d, fault.New(ggml.ErrShape, "a sample has %d values, which does not divide the %d given", width, len(d.values))
	}
	d.width = width
	for i, v := range d.values {
		if v >= lo && v <= hi && (!d.labels || v == float32(int(v))) {
			continue
		}
		want := fmt.Sprintf("a number from %v to %v", lo, hi)
		if hi == math.MaxFloat32 {
			want = "a finite number"
		} else if d.labels {
			want = fmt.Sprintf("a class from %v to %v", lo, hi)
		}
		return d, fault.New(ggml.ErrIndex, "sample %d holds %v, which is not %s", i/width, v, want)
	}
	return d, nil
}

func (d column) samples() int { return len(d.values) / d.width }

// gather appends the values of some samples to dst.
func (d column) gather(dst []float32, batch []int) []float32 {
	dst = slices.Grow(dst, len(batch)*d.width)
	for _, i := range batch {
		dst = append(dst, d.values[i*d.width:(i+1)*d.width]...)
	}
	return dst
}

var gatherBuffers = sync.Pool{New: func() any { return new([]float32) }}

// tensor returns a matrix with a column for each of some samples.
func (d column) tensor(c *ag.Context, batch []int) *ggml.Tensor {
	buffer, _ := gatherBuffers.Get().(*[]float32)
	defer gatherBuffers.Put(buffer)
	*buffer = d.gather((*buffer)[:0], batch)
	return c.Tensor(*buffer, d.width, len(batch))
}

// samples is data that has been checked against a model.
type samples struct {
	x, y    []column
	weights weighting
	rows    []int // the samples in use
}

func (s samples) inputs(c *ag.Context, batch []int) []*ggml.Tensor {
	tensors := make([]*ggml.Tensor, len(s.x))
	for i, x := range s.x {
		tensors[i] = x.tensor(c, batch)
	}
	return tensors
}

func (d Data) count(what string, want int) error {
	if d.err == nil && len(d.columns) != want {
		return fault.New(ggml.ErrShape, "the model has %d %s, but there is data for %d; Join combines several", want, what, len(d.columns))
	}
	return d.err
}

// bindInputs checks x against the model's inputs.
func (n *network) bindInputs(x Data) (samples, error) {
	var s samples
	if err := x.count("inputs", len(n.inputs)); err != nil {
		return s, err
	}
	for i, at := range n.inputs {
		in, err := x.columns[i].fit(n.steps[at].out.size(), -math.MaxFloat32, math.MaxFloat32)
		if err == nil && i > 0 && in.samples() != s.x[0].samples() {
			err = fault.New(ggml.ErrShape, "it has %d samples, but the first input has %d", in.samples(), s.x[0].samples())
		}
		if err != nil {
			return s, fmt.Errorf("data for %w", n.layers[n.steps[at].layer].blame(err))
		}
		s.x = append(s.x, in)
	}
	s.rows = make([]int, s.x[0].samples())
	for i := range s.rows {
		s.rows[i] = i
	}
	return s, nil
}

// bind checks inputs, targets and weights against the model and each other.
func (n *network) bind(x, y Data, w weighting) (samples, error) {
	s, err := n.bindInputs(x)
	if err != nil {
		return s, err
	}
	if err := y.count("outputs", len(n.heads)); err != nil {
		return s, err
	}
	for i, h := range n.heads {
		if err := h.check(); err != nil {
			return s, h.blame(err)
		}
		target, err := h.bind(y.columns[i], len(s.rows), w)
		if err != nil {
			return s, fmt.Errorf("targets for %w", h.blame(err))
		}
		s.y = append(s.y, target)
	}
	if w.samples != nil && len(w.samples) != len(s.rows) {
		return s, fault.New(ggml.ErrShape, "there are %d sample weights for %d samples", len(w.samples), len(s.rows))
	}
	for _, weight := range slices.Concat(w.samples, w.classes) {
		if !(weight >= 0 && weight <= math.MaxFloat32) {
			return s, fault.New(ggml.ErrUnsupported, "a sample or class weight is %v, but must be finite and not negative", weight)
		}
	}
	s.weights = w
	return s, nil
}

func (h head) bind(y column, samples int, w weighting) (column, error) {
	width, lo, hi := h.shape.size(), float32(0), float32(1)
	switch {
	case w.classes != nil && len(w.classes) != h.classes():
		return y, fault.New(ggml.ErrShape, "there are %d class weights for %d classes", len(w.classes), h.classes())
	case h.loss == MSE:
		lo, hi = -math.MaxFloat32, math.MaxFloat32
	case h.loss == CrossEntropy && y.labels:
		width, hi = width/h.classes(), float32(h.classes()-1)
	case h.loss == CrossEntropy && len(y.values) == samples*width/h.classes():
		return y, fault.New(ggml.ErrShape, "a sample has %d values; if these are class numbers, pass them as Labels", width)
	}
	y, err := y.fit(width, lo, hi)
	if err == nil && y.samples() != samples {
		err = fault.New(ggml.ErrShape, "there are %d, but the inputs have %d samples", y.samples(), samples)
	}
	return y, err
}
