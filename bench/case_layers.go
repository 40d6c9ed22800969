package main

import (
	"context"
	"fmt"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/nn"
)

// A layerModel is some layers of package nn before a Dense one, which regress noise on noise.
// peer_torch.py has the same models under the same names.
type layerModel struct {
	name, title string
	input       nn.Shape
	batch       int
	layers      func() []*nn.Layer
}

// A run takes layerBatches batches. The last layer has layerOutputs units.
const layerBatches, layerOutputs = 8, 16

func recurrentModel(name, title string, layer func(int, ...nn.LayerOption) *nn.Layer, depth, units, steps, features, batch int) layerModel {
	return layerModel{
		name:  fmt.Sprintf("%s-%d", name, units),
		title: fmt.Sprintf("%s of %d over %d steps", title, units, steps),
		input: nn.Shape{steps, features}, batch: batch,
		layers: func() (layers []*nn.Layer) {
			for range depth - 1 {
				layers = append(layers, layer(units, nn.ReturnSequences()))
			}
			return append(layers, layer(units))
		},
	}
}

func conv1DModel(filters, steps, features int) layerModel {
	return layerModel{
		name:  fmt.Sprintf("conv1d-%d", filters),
		title: fmt.Sprintf("Two Conv1D of %d over %d steps", filters, steps),
		input: nn.Shape{steps, features}, batch: 32,
		layers: func() []*nn.Layer {
			return []*nn.Layer{nn.Conv1D(filters, 5, nn.Relu), nn.Conv1D(filters, 3, nn.Relu), nn.Flatten()}
		},
	}
}

func conv2DModel(filters, side int) layerModel {
	return layerModel{
		name:  fmt.Sprintf("conv2d-%d", filters),
		title: fmt.Sprintf("Two Conv2D of %d with batch norm, %d square", filters, side),
		input: nn.Shape{side, side, 3}, batch: 32,
		layers: func() (layers []*nn.Layer) {
			for range 2 {
				layers = append(layers, nn.Conv2D(filters, 3, 3, nn.SamePadding()), nn.BatchNorm(nn.Relu))
			}
			return append(layers, nn.GlobalAveragePooling2D())
		},
	}
}

func layerCases() (list []benchCase) {
	for _, m := range []layerModel{
		recurrentModel("lstm", "LSTM", nn.LSTM, 1, 40, 300, 8, 32),
		recurrentModel("lstm", "LSTM", nn.LSTM, 1, 128, 100, 64, 8),
		recurrentModel("lstm", "LSTM", nn.LSTM, 1, 256, 50, 128, 64),
		recurrentModel("stacked", "Two LSTMs", nn.LSTM, 2, 32, 200, 4, 64),
		recurrentModel("stacked", "Two LSTMs", nn.LSTM, 2, 96, 80, 16, 32),
		recurrentModel("gru", "GRU", nn.GRU, 1, 48, 60, 16, 32),
		recurrentModel("gru", "GRU", nn.GRU, 1, 256, 50, 128, 64),
		conv1DModel(32, 200, 8), conv1DModel(128, 100, 64),
		conv2DModel(16, 32), conv2DModel(64, 16),
	} {
		title := fmt.Sprintf("%s, batch %d: ", m.title, m.batch)
		list = append(list,
			benchCase{name: "layers/" + m.name + "/step", title: title + "8 steps", peers: []string{torch}, tolerance: trained, setup: m.step},
			benchCase{name: "layers/" + m.name + "/predict", title: title + "8 predictions", peers: []string{torch}, tolerance: trained, setup: m.predict})
	}
	return append(list, benchCase{name: "large/lstm", title: "LSTM of 32 over 2,000 steps, batch 32: 8 steps", setup: longSequence})
}

// prepare returns the compiled model, its inputs and its targets.
func (m layerModel) prepare(r rig) (model *nn.Model, x nn.Data, y []float32, err error) {
	samples, width := layerBatches*m.batch, 1
	for _, n := range m.input {
		width *= n
	}
	model = nn.Sequential(m.input, append(m.layers(), nn.Dense(layerOutputs))...)
	err = model.Compile(nn.MSE, nn.Backend(r.backend), nn.Seed(1), nn.Adam(stepRate))
	return model, nn.Values(noise(1, samples*width, 1)), noise(2, samples*layerOutputs, 8), err
}

func (m layerModel) step(r rig) (workload, error) {
	model, x, y, err := m.prepare(r)
	var history nn.History
	return workload{
		run: func() (err error) {
			history, err = model.Fit(context.Background(), x, nn.Values(y), nn.BatchSize(m.batch), nn.NoShuffle())
			return err
		},
		check: func() (float64, error) { return history[0].Train.Loss, nil },
	}, err
}

func (m layerModel) predict(r rig) (workload, error) {
	model, x, y, err := m.prepare(r)
	var predicted []float64
	return workload{
		run: func() error {
			result, err := model.Predict(context.Background(), x, nn.BatchSize(m.batch))
			if err == nil {
				predicted = result.RawMatrix().Data
			}
			return err
		},
		check: func() (float64, error) {
			for i, target := range y {
				predicted[i] -= float64(target)
			}
			return floats.Norm(predicted, 2), nil
		},
	}, err
}

// longSequence notes the memory that training takes for each time step.
func longSequence(r rig) (workload, error) {
	const steps = 2000
	w, err := recurrentModel("", "", nn.LSTM, 1, 32, steps, 8, 32).step(r)
	before := residentBytes()
	w.note = func() string { return fmt.Sprintf("%.3f MB a time step", float64(residentBytes()-before)/1e6/steps) }
	return w, err
}
