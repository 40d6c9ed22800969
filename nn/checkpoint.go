package nn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
	"github.com/ggml/ggml/internal/training"
)

// The metadata of a checkpoint. docs/training.md describes the format.
const (
	architecture = "nn"

	keyGraph     = "nn.graph"
	keyObjective = "nn.objective"
	keyTraining  = "nn.training"
	keyHistory   = "nn.history"
	keyFigures   = "nn.figures"

	historyFields = 6
	bestSuffix    = ".best"
)

// savedFigures is what an epoch measured besides the fields of the stored history.
type savedFigures struct {
	Train      map[string]fit.Figure `json:"train,omitempty"`
	Validation map[string]fit.Figure `json:"validation,omitempty"`
}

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
	w := training.NewWriter(architecture, &m.metadata)
	err = cmp.Or(training.SetJSON(w, keyGraph, m.describe(n.graph)), training.AddTensors(w, n.weightsNamedAs(n.graph)))
	switch {
	case err != nil:
		return nil, err
	case resumable && n.unresumable == nil:
		return w, n.encodeTraining(w)
	}
	return w, training.SetJSON(w, keyObjective, n.settings.objective)
}

func (n *network) encodeTraining(w *gguf.Writer) error {
	if n.tally != nil {
		if err := n.tally.read(); err != nil {
			return err
		}
	}
	fields, figures, more := []float64{}, []savedFigures{}, false
	for _, e := range n.run.history {
		fields = append(fields,
			e.Train.Loss, e.Train.Accuracy, e.Validation.Loss, e.Validation.Accuracy, e.LearningRate, float64(e.Duration))
		if more = more || e.Train.more != ""; more {
			figures = append(figures, savedFigures{e.Train.figureMap(), e.Validation.figureMap()})
		}
	}
	w.Metadata.Set(keyHistory, gguf.ArrayOf(fields))
	if more {
		if err := training.SetJSON(w, keyFigures, figures); err != nil {
			return err
		}
	}
	return cmp.Or(
		training.SetJSON(w, keyTraining, savedTraining{n.settings, n.run, n.optimizer.Steps()}),
		training.AddTensors(w, slices.Concat(n.optimizerState(), n.bestState())))
}

// weightsNamedAs returns every layer's stored tensors, named after the layers of an equivalent graph.
func (n *network) weightsNamedAs(g *graph) ag.Params {
	var all ag.Params
	for i, u := range n.units {
		all = append(all, slices.Concat(u.params, u.statistics).Prefixed(g.layers[i].name+".")...)
	}
	return all
}

func (n *network) optimizerState() []training.Named {
	return training.OptimizerState(n.optimizer.State(), "")
}

func (n *network) bestState() []training.Named {
	if n.run.Best == 0 {
		return nil
	}
	return training.OptimizerState(n.bestWeights().Copies(), bestSuffix)
}

// LoadModel reads a file from [Model.SaveModel] or [Model.SaveWeights], and
// returns the model compiled. Options override the saved settings; the device is
// never saved. Another kind of optimizer starts afresh. It ports ggml_load_model.
//
// A file holds no code, so give [CustomKind] for layers of your own, and
// [CustomLoss] and [CustomMetric] again: those that the file names keep their places.
// A quantized file predicts and starts new runs, but cannot [Resume].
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
	m, g, err := readArchitecture(f, defaultSettings().with(opts).constructors)
	if err != nil {
		return nil, err
	}
	training.ReadMetadata(f, &m.metadata)
	saved := savedTraining{settings: defaultSettings()}
	_, resumable := f.Metadata().Lookup(keyTraining)
	if resumable {
		err = saved.read(f)
	} else {
		err = optional(training.GetJSON(f, keyObjective, &saved.objective))
	}
	if err != nil {
		return nil, err
	}
	s := saved.with(opts)
	s.keepPlaces(saved.objective)
	if m.net, err = newNetwork(g, s); err != nil {
		return nil, err
	}
	if err := m.net.readState(f, saved, resumable); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

// optional returns err, unless it says that a key is absent.
func optional(err error) error {
	if errors.Is(err, gguf.ErrNotFound) {
		return nil
	}
	return err
}

// keepPlaces goes back to the saved losses and metrics, if the options gave only the functions that those name.
func (o *objective) keepPlaces(saved objective) {
	if !slices.ContainsFunc(o.Losses, func(l Loss) bool { return !l.custom() || !slices.Contains(saved.Losses, l) }) {
		o.Losses = saved.Losses
	}
	metrics := slices.Clone(saved.Metrics)
	for _, given := range o.Metrics {
		i := slices.IndexFunc(metrics, func(m metricSpec) bool { return m.Custom && given.Custom && m.Name == given.Name })
		if i < 0 {
			return
		}
		metrics[i] = given
	}
	o.Metrics = metrics
}

// readState sets the weights and, if the file has what that takes, the state of training.
func (n *network) readState(f *gguf.File, saved savedTraining, resumable bool) error {
	n.run = saved.run
	now, weights, state := n.settings, n.weightsNamedAs(n.graph), []training.Named(nil)
	sameOptimizer := resumable && n.optimizer != nil && now.Optimizer == saved.Optimizer && (now.Momentum == 0) == (saved.Momentum == 0)
	if sameOptimizer {
		state = n.optimizerState()
	}
	if n.unresumable = training.CheckResumable(f, weights, len(state)+len(n.bestState())); n.unresumable != nil {
		n.forgetBest()
		state, sameOptimizer = nil, false
	}
	err := cmp.Or(training.ReadTensors(f, weights), training.ReadTensors(f, slices.Concat(state, n.bestState())))
	if err != nil || !sameOptimizer {
		return err
	}
	return n.optimizer.SetSteps(saved.Steps)
}

func (s *savedTraining) read(f *gguf.File) error {
	var figures []savedFigures // of the last epochs
	if err := cmp.Or(training.GetJSON(f, keyTraining, s), optional(training.GetJSON(f, keyFigures, &figures))); err != nil {
		return err
	}
	fields, err := gguf.GetArray[float64](f.Metadata(), keyHistory)
	if err != nil {
		return err
	}
	epochs := len(fields) / historyFields
	if len(fields)%historyFields != 0 || len(figures) > epochs || s.Best < 0 || s.Best > epochs || s.Restored && s.Best == 0 ||
		s.Partial.Samples < 0 || s.Partial.Samples > s.Samples && !s.Streamed {
		return fault.New(gguf.ErrFormat, "the state of training is inconsistent")
	}
	figures = append(make([]savedFigures, epochs-len(figures), epochs), figures...)
	for i, more := range figures {
		e := fields[i*historyFields:]
		s.history = append(s.history,
			Epoch{i + 1, newMetrics(e[0], e[1], more.Train), newMetrics(e[2], e[3], more.Validation), e[4], time.Duration(e[5])})
	}
	return nil
}

// readArchitecture returns the uncompiled model that a checkpoint describes.
func readArchitecture(f *gguf.File, constructors map[string]Constructor) (*Model, *graph, error) {
	if err := training.CheckFormat(f, architecture); err != nil {
		return nil, nil, err
	}
	var saved savedGraph
	if err := training.GetJSON(f, keyGraph, &saved); err != nil {
		return nil, nil, err
	}
	m, err := saved.model(constructors)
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
