// Package table predicts from the raw rows of a table, with a model that
// "ggml train --data FILE.csv --target COLUMN" has saved.
//
// The model carries all that training decided about the columns, so a row is
// just its cells, as text. Columns are matched by name, in any order and letter
// case, and those that the model does not use are ignored. An empty cell or
// "NA" is a missing value, and a category that training never saw counts for
// none. A column that is absent, or text in place of a number, is an error.
package table

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/tabular"
	"github.com/ggml/ggml/nn"
)

// A Model predicts one column of a table from the others. Any number of
// goroutines may predict at once, until it is freed.
type Model struct{ model *tabular.Model }

// A Prediction is the answer for one row: a class or a number, as the model was trained.
type Prediction struct {
	Class         string    // the likeliest
	Probabilities []float64 // in the order of [Model.Classes]
	Value         float64   // in the target's own unit
}

// Load reads a model from a file. The options, such as nn.Device, say where it runs.
func Load(path string, opts ...nn.CompileOption) (*Model, error) {
	network, err := nn.LoadModel(path, opts...)
	if err != nil {
		return nil, err
	}
	m, err := open(network)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// LoadBytes is [Load] for a file that is in memory, as with go:embed.
func LoadBytes(data []byte, opts ...nn.CompileOption) (*Model, error) {
	network, err := nn.UnmarshalModel(data, opts...)
	if err != nil {
		return nil, err
	}
	return open(network)
}

func open(network *nn.Model) (*Model, error) {
	model, err := tabular.Open(network)
	if err != nil {
		network.Free()
		return nil, err
	}
	return &Model{model}, nil
}

func (m *Model) loaded() bool { return m != nil && m.model != nil }

// Free releases the model. It is safe twice and on nil.
func (m *Model) Free() {
	if m.loaded() {
		m.model.Free()
	}
}

// Columns returns the names of the columns that a row must have, in alphabetical order.
func (m *Model) Columns() []string {
	if !m.loaded() {
		return nil
	}
	return m.model.InputNames()
}

// Classes returns the names of the classes, commonest first, or nil if the model predicts a number.
func (m *Model) Classes() []string {
	if !m.loaded() {
		return nil
	}
	return slices.Clone(m.model.Target.Names)
}

var errNotLoaded = fault.New(ggml.ErrFreed, "the model of a table is nil, or was not made by Load")

// Predict returns an answer for each row, which gives its cells under the names
// of their columns. In a number such as 1.234, the point sets off decimals.
func (m *Model) Predict(ctx context.Context, rows ...map[string]string) ([]Prediction, error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	predictions := make([]Prediction, 0, len(rows))
	for p, err := range m.model.PredictRows(ctx, rows) {
		if err != nil {
			return nil, err
		}
		predictions = append(predictions, Prediction(p))
	}
	return predictions, nil
}

// PredictCSV yields an answer for each row of a CSV file, which it reads as
// "ggml predict" does and never holds whole. An error ends the sequence, and
// names the line and the column.
func (m *Model) PredictCSV(ctx context.Context, file io.Reader) iter.Seq2[Prediction, error] {
	return func(yield func(Prediction, error) bool) {
		switch {
		case !m.loaded():
			yield(Prediction{}, errNotLoaded)
		case file == nil:
			yield(Prediction{}, fault.New(ggml.ErrFreed, "the reader is nil"))
		default:
			for p, err := range m.model.PredictCSV(ctx, file, tabular.Unknown) {
				if !yield(Prediction(p), err) {
					return
				}
			}
		}
	}
}
