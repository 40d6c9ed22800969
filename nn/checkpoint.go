package nn

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
)

// The metadata of a checkpoint. docs/training.md describes the format.
const (
	formatVersion = 1
	architecture  = "nn"

	keyArchitecture = "general.architecture"
	keyVersion      = "nn.format_version"
	keyGraph        = "nn.graph"
	keyTraining     = "nn.training"
	keyHistory      = "nn.history"

	historyFields = 6
)

// savedTraining is what resuming needs, besides tensors and the history.
type savedTraining struct {
	settings
	run
	Steps int `json:"steps"`
}

// SaveModel writes the architecture, the weights, and the optimizer and random
// state to a GGUF file. It replaces an older file atomically. It ports ggml_save_model.
func (m *Model) SaveModel(path string) error { return m.save(path, true) }

// SaveWeights is [Model.SaveModel] without the state of training, which makes
// the file a third of the size under Adam. It ports ggml_save_weights.
func (m *Model) SaveWeights(path string) error { return m.save(path, false) }

func (m *Model) save(path string, resumable bool) error {
	w, err := m.encode(resumable)
	if err != nil {
		return err
	}
	return w.WriteFile(path)
}

// MarshalBinary returns the bytes that [Model.SaveModel] would write. It ports ggml_marshal_model.
func (m *Model) MarshalBinary() ([]byte, error) {
	w, err := m.encode(true)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	if _, err := w.WriteTo(&data); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func (m *Model) encode(resumable bool) (*gguf.Writer, error) {
	n, err := m.compiled()
	if err != nil {
		return nil, err
	}
	w := &gguf.Writer{}
	w.Metadata.Set(keyArchitecture, gguf.ValueOf(architecture))
	w.Metadata.Set(keyVersion, gguf.ValueOf[uint32](formatVersion))
	if err := setJSON(w, keyGraph, m.describe(n.graph)); err != nil {
		return nil, err
	}
	tensors := n.weightsNamedAs(n.graph)
	if resumable {
		if err := n.encodeTraining(w); err != nil {
			return nil, err
		}
		tensors = append(tensors, n.optimizerState()...)
	}
	for _, t := range tensors {
		if err := w.AddTensor(t.Name, t.Tensor); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (n *network) encodeTraining(w *gguf.Writer) error {
	if err := n.settle(); err != nil {
		return err
	}
	// JSON has no NaN, so the history is an array of its own.
	figures := []float64{}
	for _, e := range n.run.history {
		figures = append(figures,
			e.Train.Loss, e.Train.Accuracy, e.Validation.Loss, e.Validation.Accuracy, e.LearningRate, float64(e.Duration))
	}
	w.Metadata.Set(keyHistory, gguf.ArrayOf(figures))
	return setJSON(w, keyTraining, savedTraining{n.settings, n.run, n.optimizer.Steps()})
}

func setJSON[T savedGraph | savedTraining](w *gguf.Writer, key string, value T) error {
	text, err := json.Marshal(value)
	w.Metadata.Set(key, gguf.ValueOf(string(text)))
	return err
}

func getJSON[T savedGraph | savedTraining](f *gguf.File, key string, value *T) error {
	text, err := gguf.Get[string](f.Metadata(), key)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(text), value); err != nil {
		return fmt.Errorf("%w: %s: %w", gguf.ErrFormat, key, err)
	}
	return nil
}

// weightsNamedAs returns every layer's stored tensors, named after the layers of an equivalent graph.
func (n *network) weightsNamedAs(g *graph) ag.Params {
	var all ag.Params
	for i, u := range n.units {
		all = append(all, slices.Concat(u.params, u.statistics).Prefixed(g.layers[i].name+".")...)
	}
	return all
}

func (n *network) optimizerState() ag.Params {
	var all ag.Params
	for i, t := range n.optimizer.State() {
		all = append(all, ag.Param{Name: fmt.Sprintf("optimizer.%d", i), Tensor: t})
	}
	return all
}

// LoadModel reads a file from [Model.SaveModel] or [Model.SaveWeights], and
// returns the model compiled. Options override the saved settings; the device is
// never saved. Another kind of optimizer starts afresh. It ports ggml_load_model.
func LoadModel(path string, opts ...CompileOption) (*Model, error) {
	f, err := gguf.Load(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := decode(f, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// UnmarshalModel is [LoadModel] for the bytes from [Model.MarshalBinary]. It ports ggml_unmarshal_model.
func UnmarshalModel(data []byte, opts ...CompileOption) (*Model, error) {
	f, err := gguf.LoadBytes(data)
	if err != nil {
		return nil, err
	}
	return decode(f, opts)
}

func decode(f *gguf.File, opts []CompileOption) (*Model, error) {
	m, g, err := readArchitecture(f)
	if err != nil {
		return nil, err
	}
	saved := savedTraining{settings: defaultSettings()}
	_, resumable := f.Metadata().Lookup(keyTraining)
	if resumable {
		if err := saved.read(f); err != nil {
			return nil, err
		}
	}
	if m.net, err = newNetwork(g, saved.with(opts)); err != nil {
		return nil, err
	}
	m.net.run = saved.run

	tensors, now := m.net.weightsNamedAs(g), m.net.settings
	if resumable && m.net.optimizer != nil && now.Optimizer == saved.Optimizer && (now.Momentum == 0) == (saved.Momentum == 0) {
		tensors = append(tensors, m.net.optimizerState()...)
		err = m.net.optimizer.SetSteps(saved.Steps)
	}
	if err := errors.Join(err, readTensors(f, tensors)); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

func (s *savedTraining) read(f *gguf.File) error {
	if err := getJSON(f, keyTraining, s); err != nil {
		return err
	}
	figures, err := gguf.GetArray[float64](f.Metadata(), keyHistory)
	if err != nil {
		return err
	}
	if len(figures)%historyFields != 0 || s.Partial.Samples < 0 || s.Partial.Samples > s.Samples {
		return fault.New(gguf.ErrFormat, "the state of training is inconsistent")
	}
	for e := range slices.Chunk(figures, historyFields) {
		s.history = append(s.history, Epoch{len(s.history) + 1, Metrics{e[0], e[1]}, Metrics{e[2], e[3]}, e[4], time.Duration(e[5])})
	}
	return nil
}

// readArchitecture returns the uncompiled model that a checkpoint describes.
func readArchitecture(f *gguf.File) (*Model, *graph, error) {
	if name, _ := gguf.Get[string](f.Metadata(), keyArchitecture); name != architecture {
		return nil, nil, fault.New(gguf.ErrFormat, "it is not a checkpoint of package nn: its architecture is %.60q", name)
	}
	version, err := f.Metadata().Int(keyVersion)
	if err != nil {
		return nil, nil, err
	}
	if version > formatVersion {
		return nil, nil, fault.New(ggml.ErrUnsupported,
			"it has checkpoint format %d, which is newer than this program's %d: upgrade to read it", version, formatVersion)
	}
	var saved savedGraph
	if err := getJSON(f, keyGraph, &saved); err != nil {
		return nil, nil, err
	}
	m, err := saved.model()
	if err != nil {
		return nil, nil, err
	}
	g, err := m.graph()
	if err != nil {
		return nil, nil, err
	}
	// A small file must not make us allocate a large model.
	present := 0
	for _, info := range f.Tensors() {
		present += Shape(info.Shape).size()
	}
	if present < g.weights() {
		return nil, nil, fault.New(gguf.ErrFormat, "its layers need %d weights, but it holds %d", g.weights(), present)
	}
	return m, g, nil
}

// readTensors sets all the tensors from the file or, if it is unfit, none.
func readTensors(f *gguf.File, tensors ag.Params) (err error) {
	values := make([][]float32, len(tensors))
	for i, t := range tensors {
		if values[i], err = f.TensorData(t.Name); err != nil {
			return err
		}
		if len(values[i]) != t.Tensor.Nelements() {
			return fault.New(ggml.ErrShape, "tensor %q has %d values, not %d", t.Name, len(values[i]), t.Tensor.Nelements())
		}
	}
	for i, t := range tensors {
		if err := t.Tensor.SetF32(values[i]); err != nil {
			return err
		}
	}
	return nil
}

// LoadWeights sets the weights of a compiled model from a file that
// [Model.SaveWeights] or [Model.SaveModel] wrote for the same architecture.
// Layer names, dropout rates and freezing may differ. It ports ggml_load_weights.
func (m *Model) LoadWeights(path string) error {
	n, err := m.compiled()
	if err != nil {
		return err
	}
	f, err := gguf.Load(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, saved, err := readArchitecture(f)
	if err == nil {
		err = n.sameAs(saved)
	}
	if err == nil {
		err = readTensors(f, n.weightsNamedAs(saved))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
