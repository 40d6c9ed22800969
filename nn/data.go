package nn

import (
	"slices"
	"sync"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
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
func Values[T Number](values []T) Data { return newData(values, false) }

func newData[T Number](values []T, labels bool) Data {
	if _, same := any(values).([]float32); !same {
		if err := room.Check(len(values), floatSize); err != nil {
			return Data{err: err}
		}
	}
	return Data{columns: []column{{values: toFloats(values), labels: labels}}}
}

// Rows is a slice for each sample.
func Rows[T Number](rows [][]T) Data {
	if len(rows) == 0 {
		return Values([]float32{})
	}
	width := len(rows[0])
	if i := slices.IndexFunc(rows, func(row []T) bool { return len(row) != width }); i >= 0 {
		return Data{err: fault.New(ggml.ErrShape, "row %d has %d values, but row 0 has %d", i, len(rows[i]), width)}
	}
	return table(len(rows), width, func(i, j int) float32 { return float32(rows[i][j]) })
}

// Matrix is a row for each sample.
func Matrix(m mat.Matrix) Data {
	if dense, ok := m.(*mat.Dense); m == nil || (ok && dense == nil) {
		return Data{err: fault.Invalid(ggml.ErrShape, "the matrix is nil")}
	}
	rows, width := m.Dims()
	return table(rows, width, func(i, j int) float32 { return float32(m.At(i, j)) })
}

func table(rows, width int, at func(i, j int) float32) Data {
	values, err := room.Make[float32](rows, width)
	if err != nil {
		return Data{err: err}
	}
	for i := range rows {
		for j := range width {
			values[i*width+j] = at(i, j)
		}
	}
	return Data{columns: []column{{values: values, width: width}}}
}

// Labels is the class of each sample, from 0, as a target in place of one-hot
// rows. An output that is a sequence takes a label for each step.
func Labels[T Number](labels []T) Data { return newData(labels, true) }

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

const floatSize = 4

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
	huge   bool // a value is beyond hugeValue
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

// isRun reports whether there are rows, and each follows the one before.
func isRun(rows []int) bool {
	for i, row := range rows {
		if row != rows[0]+i {
			return false
		}
	}
	return len(rows) > 0
}

var gatherBuffers = sync.Pool{New: func() any { return new([]float32) }}

// tensor returns a matrix with a column for each of some samples.
func (d column) tensor(c *ag.Context, batch []int) *ggml.Tensor {
	if err := room.Check(len(batch), d.width, floatSize); err != nil {
		return c.GGML().Fail(err)
	}
	if isRun(batch) {
		return c.Tensor(d.values[batch[0]*d.width:][:len(batch)*d.width], d.width, len(batch))
	}
	buffer, _ := gatherBuffers.Get().(*[]float32)
	defer gatherBuffers.Put(buffer)
	*buffer = d.gather((*buffer)[:0], batch)
	return c.Tensor(*buffer, d.width, len(batch))
}
