package tabular

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/nn"
)

// The metadata that makes a checkpoint a model of a table. docs/tables.md describes the format.
const (
	formatVersion = 1
	keyVersion    = "table.format_version"
	keyModel      = "table.model"
	keyLinear     = "table.linear"
)

// predictionBatch is how many rows are predicted at once.
const predictionBatch = 512

// A Model predicts a table's target from raw rows. Predictions may overlap.
type Model struct {
	*Schema
	Recipe
	Seed     uint64 `json:"seed,string"`
	Checksum uint32 `json:"checksum"` // of the table that it learnt from

	Linear  linear    `json:"-"`
	Network *nn.Model `json:"-"`
}

// store puts all else in the network's metadata.
func (m *Model) store() error {
	text, err := json.Marshal(m)
	meta := m.Network.Metadata()
	meta.Set(keyVersion, gguf.ValueOf[uint32](formatVersion))
	meta.Set(keyModel, gguf.ValueOf(string(text)))
	meta.Set(keyLinear, gguf.ArrayOf(m.Linear))
	return err
}

// Holds reports whether a loaded checkpoint is a model of a table.
func Holds(network *nn.Model) bool {
	_, ok := network.Metadata().Lookup(keyVersion)
	return ok
}

// Open returns the model that a loaded checkpoint holds.
func Open(network *nn.Model) (*Model, error) {
	meta, m := network.Metadata(), &Model{Schema: new(Schema), Network: network}
	switch version, err := meta.Int(keyVersion); {
	case err != nil:
		return nil, fault.New(gguf.ErrFormat, `it is not a model of a table, as "ggml train --target" makes`)
	case version > formatVersion:
		return nil, fault.New(ggml.ErrUnsupported, "it has table format %d, which is newer than this program's %d: upgrade to read it", version, formatVersion)
	}
	text, textErr := gguf.Get[string](meta, keyModel)
	weights, weightsErr := gguf.GetArray[float64](meta, keyLinear)
	if err := cmp.Or(textErr, weightsErr, json.Unmarshal([]byte(text), m)); err != nil {
		return nil, fmt.Errorf("%w: %w", gguf.ErrFormat, err)
	}
	m.Linear = weights
	if m.prepare(); !m.isConsistent() {
		return nil, fault.New(gguf.ErrFormat, "its columns do not fit its weights")
	}
	return m, nil
}

func (m *Model) isConsistent() bool {
	unfit := func(c *Column) bool {
		scaled := c.Scale > 0 && !slices.ContainsFunc(c.Periods, func(days float64) bool { return days < 1.0/secondsPerDay })
		return c.Kind != Category && (c.Kind != Number && c.Kind != Date || !scaled)
	}
	in, out, err := m.Network.Shapes()
	n := m.Target.width()
	return err == nil && !slices.ContainsFunc(m.inputs, unfit) && !unfit(&m.Target) &&
		m.Classifies() == (n > 1) && len(m.Target.Names) == len(m.Target.Keys) && m.Epochs > 0 && m.BatchSize > 0 &&
		len(in) == 1 && slices.Equal(in[0], nn.Shape{m.features}) && len(out) == 1 && slices.Equal(out[0], nn.Shape{n}) &&
		len(m.Linear) == (m.features+1)*n && !floats.HasNaN(m.Linear)
}

// Free releases the network.
func (m *Model) Free() { m.Network.Free() }

// dense returns all the features of some encoded rows, in buffer if that is large enough.
func (s *Schema) dense(buffer []float32, rows [][]float32) (_ []float32, err error) {
	if cap(buffer)/s.features < len(rows) {
		if buffer, err = room.Make[float32](len(rows), s.features); err != nil {
			return nil, err
		}
	}
	buffer = buffer[:len(rows)*s.features]
	clear(buffer)
	features := make([]feature, 0, len(s.inputs))
	for i, row := range rows {
		for _, f := range s.spread(features, row) {
			buffer[i*s.features+int(f.at)] = f.value
		}
	}
	return buffer, nil
}

// networkScores returns the network's scores for some encoded rows, one row after another.
func (m *Model) networkScores(ctx context.Context, rows [][]float32) ([]float64, error) {
	x, err := m.dense(nil, rows)
	if err != nil {
		return nil, err
	}
	scores, err := m.Network.Predict(ctx, nn.Values(x), nn.BatchSize(predictionBatch))
	if err != nil {
		return nil, err
	}
	return scores.RawMatrix().Data, nil
}

// scores returns the blended scores of each of some encoded rows.
func (m *Model) scores(ctx context.Context, rows [][]float32) ([][]float64, error) {
	ofNetwork, err := m.networkScores(ctx, rows)
	if err != nil {
		return nil, err
	}
	n, ofLinear, features := m.Target.width(), make([]float64, len(ofNetwork)), make([]feature, 0, len(m.inputs))
	for i, row := range rows {
		m.Linear.score(ofLinear[i*n:][:n], m.spread(features, row))
	}
	return slices.Collect(slices.Chunk(blend(ofLinear, ofNetwork, m.Blend), n)), nil
}

// A Prediction is the answer for one row. Package table has its twin, with the documentation.
type Prediction struct {
	Class         string
	Probabilities []float64
	Value         float64
}

func (m *Model) prediction(scores []float64) Prediction {
	if !m.Classifies() {
		return Prediction{Value: m.Target.Mean + scores[0]*m.Target.Scale}
	}
	class := m.Target.Names[floats.MaxIdx(scores)]
	softmax(scores)
	return Prediction{Class: class, Probabilities: scores}
}

// predict yields an answer for each row that next encodes, until that gives io.EOF or another error.
func (m *Model) predict(ctx context.Context, next func() ([]float32, error)) iter.Seq2[Prediction, error] {
	return func(yield func(Prediction, error) bool) {
		var end error
		for end == nil {
			var rows [][]float32
			for len(rows) < predictionBatch && end == nil {
				var row []float32
				if row, end = next(); end == nil {
					rows = append(rows, row)
				}
			}
			if len(rows) == 0 {
				break
			}
			scores, err := m.scores(ctx, rows)
			for _, s := range scores {
				if !yield(m.prediction(s), nil) {
					return
				}
			}
			end = cmp.Or(err, end)
		}
		if !errors.Is(end, io.EOF) {
			yield(Prediction{}, end)
		}
	}
}

// PredictCSV yields an answer for each row of a file, whose columns are matched by name. An error comes last.
func (m *Model) PredictCSV(ctx context.Context, file io.Reader, decimal Decimal) iter.Seq2[Prediction, error] {
	var r *reader
	var places []int
	return m.predict(ctx, func() (_ []float32, err error) {
		if r == nil {
			if r, err = newReader(file, m.InputNames(), decimal); err != nil {
				return nil, err
			}
			for _, column := range append([]*Column{&m.Target}, m.inputs...) {
				for _, key := range column.Keys {
					r.values[key] = true
				}
			}
		}
		if places == nil {
			if places, err = findColumns(r.header, m.InputNames()); err != nil {
				return nil, err
			}
		}
		if err := r.next(); err != nil {
			return nil, err
		}
		return m.encodeRow(make([]float32, 0, len(places)), r, places)
	})
}

// PredictRows is [Model.PredictCSV] for rows that give each cell under its column's name.
func (m *Model) PredictRows(ctx context.Context, rows []map[string]string) iter.Seq2[Prediction, error] {
	done := 0
	return m.predict(ctx, func() ([]float32, error) {
		if done == len(rows) {
			return nil, io.EOF
		}
		encoded, err := m.encodeMap(rows[done])
		if err != nil {
			return nil, fmt.Errorf("row %d: %w", done, err)
		}
		done++
		return encoded, nil
	})
}

func (s *Schema) encodeMap(row map[string]string) ([]float32, error) {
	encoded := make([]float32, len(s.inputs))
	for i, column := range s.inputs {
		text, ok := row[column.Name]
		if !ok {
			names := slices.Sorted(maps.Keys(row))
			places, err := findColumns(names, []string{column.Name})
			if err != nil {
				return nil, err
			}
			text = row[names[places[0]]]
		}
		var err error
		if encoded[i], err = s.encode(column, cell{strings.TrimSpace(text), likelyPoint}); err != nil {
			return nil, fmt.Errorf("column %.80q: %w", column.Name, err)
		}
	}
	return encoded, nil
}
