package table_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/table"
)

var banana = map[string]string{"colour": "yellow", "grams": "120", "length": "19"}

func load(t *testing.T) *table.Model {
	model, err := table.LoadBytes(fruitModel)
	require.NoError(t, err)
	t.Cleanup(model.Free)
	return model
}

func TestRawRows(t *testing.T) {
	model := load(t)
	assert.Equal(t, []string{"colour", "grams", "length"}, model.Columns())
	assert.ElementsMatch(t, []string{"apple", "banana", "cherry"}, model.Classes())
	answers, err := model.Predict(t.Context(), banana,
		map[string]string{"Colour": " YELLOW", "GRAMS": "1.2e2", "length": "19.000", "note": "ripe"},
		map[string]string{"colour": "blue", "grams": "NA", "length": "19"},
		map[string]string{"colour": "", "grams": "1e300", "length": ""})
	require.NoError(t, err)
	assert.InDeltaSlice(t, answers[0].Probabilities, answers[1].Probabilities, 1e-6)
	assert.Equal(t, "banana", answers[2].Class)
	for _, answer := range answers {
		assert.InDelta(t, 1, floats.Sum(answer.Probabilities), 1e-9)
		assert.Equal(t, answer.Class, model.Classes()[floats.MaxIdx(answer.Probabilities)])
	}

	_, err = model.Predict(t.Context(), banana, map[string]string{"colour": "red", "grams": "5"})
	assert.ErrorContains(t, err, `row 1: there is no column "length"`)
	_, err = model.Predict(t.Context(), map[string]string{"colour": "red", "grams": "heavy", "length": "2"})
	assert.ErrorContains(t, err, `column "grams": "heavy" is not a number`)
}

func TestManyRowsFromManyGoroutines(t *testing.T) {
	model := load(t)
	var serving sync.WaitGroup
	for _, rows := range []int{0, 512, 1100} {
		serving.Go(func() {
			var classes []string
			for answer, err := range model.PredictCSV(t.Context(), strings.NewReader("colour,grams,length\n"+strings.Repeat("yellow,120,19\nred,6,2\n", rows/2))) {
				assert.NoError(t, err)
				classes = append(classes, answer.Class)
			}
			assert.True(t, slices.Equal(slices.Repeat([]string{"banana", "cherry"}, rows/2), classes), rows)
		})
	}
	serving.Wait()
}

func TestMisuse(t *testing.T) {
	model := load(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := model.Predict(cancelled, banana)
	assert.ErrorIs(t, err, context.Canceled)

	for _, unusable := range []*table.Model{nil, {}, model} {
		unusable.Free()
		_, err := unusable.Predict(t.Context(), banana)
		assert.Error(t, err)
	}
	_, err = table.Load("../nn/testdata/version1.gguf")
	assert.ErrorContains(t, err, "not a model of a table")
}

func TestDamagedAndNewerFiles(t *testing.T) {
	f, err := gguf.LoadBytes(fruitModel)
	require.NoError(t, err)
	for _, c := range []struct {
		key   string
		value gguf.Value
		want  error
	}{
		{"user.table.format_version", gguf.ValueOf[uint32](2), ggml.ErrUnsupported},
		{"user.table.linear", gguf.ArrayOf([]float64{1}), gguf.ErrFormat},
		{"user.table.model", gguf.ValueOf("{}"), gguf.ErrFormat},
		{"user.table.model", gguf.ValueOf("{"), gguf.ErrFormat},
	} {
		w := gguf.Writer{Metadata: *f.Metadata()}
		w.Metadata.Set(c.key, c.value)
		for _, info := range f.Tensors() {
			require.NoError(t, w.AddBytes(info.Name, info.Type, info.Shape, make([]byte, info.Size)))
		}
		var file bytes.Buffer
		_, err := w.WriteTo(&file)
		require.NoError(t, err)
		_, err = table.LoadBytes(file.Bytes())
		assert.ErrorIs(t, err, c.want, c.key)
	}
}
