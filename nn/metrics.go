package nn

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fit"
)

// Metrics is how well a model does on some data.
type Metrics struct {
	// Loss is the mean over samples of their weighted loss, summed over outputs.
	Loss float64
	// Accuracy is the unweighted share of right answers, over all outputs that classify. It is NaN if none does.
	Accuracy float64

	// more holds the further figures in a form that == compares. Each is its
	// eight bytes, the length of its name, and the name.
	more string
}

const nameLoss, nameAccuracy = "loss", "accuracy"

func newMetrics(loss, accuracy float64, more map[string]fit.Figure) Metrics {
	var packed []byte
	for _, name := range slices.Sorted(maps.Keys(more)) {
		value := float64(more[name])
		if math.IsNaN(value) {
			value = math.NaN() // of which there are many
		}
		packed = binary.LittleEndian.AppendUint64(packed, math.Float64bits(value))
		packed = append(binary.AppendUvarint(packed, uint64(len(name))), name...)
	}
	return Metrics{loss, accuracy, string(packed)}
}

// Figures yields what was measured besides Loss and Accuracy, in order of name.
// That is each [Metric], such as "mae". With several outputs it is the loss,
// accuracy and metrics of each, after its layer's name: "price_loss", "price_mae".
func (m Metrics) Figures() iter.Seq2[string, float64] {
	return func(yield func(string, float64) bool) {
		for rest := []byte(m.more); len(rest) > 0; {
			value := math.Float64frombits(binary.LittleEndian.Uint64(rest))
			length, n := binary.Uvarint(rest[8:])
			rest = rest[8+n:]
			if !yield(string(rest[:length]), value) {
				return
			}
			rest = rest[length:]
		}
	}
}

// Figure returns "loss", "accuracy" or one of [Metrics.Figures] by name, or NaN if there is none.
func (m Metrics) Figure(name string) float64 {
	switch name {
	case nameLoss:
		return m.Loss
	case nameAccuracy:
		return m.Accuracy
	}
	for other, value := range m.Figures() {
		if other == name {
			return value
		}
	}
	return math.NaN()
}

func (m Metrics) figureMap() map[string]fit.Figure {
	more := map[string]fit.Figure{}
	for name, value := range m.Figures() {
		more[name] = fit.Figure(value)
	}
	return more
}

// Format prints the fields as those of any struct, and then the further figures by name.
func (m Metrics) Format(f fmt.State, verb rune) {
	format := fmt.FormatString(f, verb)
	fmt.Fprintf(f, format, struct{ Loss, Accuracy float64 }{m.Loss, m.Accuracy})
	for name, value := range m.Figures() {
		fmt.Fprintf(f, " %s:"+format, name, value)
	}
}

type metricsJSON struct {
	Loss, Accuracy fit.Figure
	Figures        map[string]fit.Figure `json:",omitempty"`
}

// MarshalJSON writes Loss, Accuracy and any Figures, with null for a number that is not finite.
func (m Metrics) MarshalJSON() ([]byte, error) {
	return json.Marshal(metricsJSON{fit.Figure(m.Loss), fit.Figure(m.Accuracy), m.figureMap()})
}

// UnmarshalJSON undoes MarshalJSON, with NaN for null.
func (m *Metrics) UnmarshalJSON(text []byte) error {
	var j metricsJSON
	if err := json.Unmarshal(text, &j); err != nil {
		return err
	}
	*m = newMetrics(float64(j.Loss), float64(j.Accuracy), j.Figures)
	return nil
}
