package ag

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

// The metadata of a checkpoint. docs/training.md describes the format.
const (
	architecture = "ag"
	keyTraining  = "ag.training"
)

// savedTraining is what resuming needs, besides tensors.
type savedTraining struct {
	LearningRate float64 `json:"learning_rate"`
	Steps        int     `json:"steps"`
	Tensors      int     `json:"tensors"`    // of the optimizer
	Schedulers   []int   `json:"schedulers"` // the steps of each
	Random       []byte  `json:"random"`
}

// A CheckpointOption adds to what [Context.SaveModel] writes and [Context.LoadModel] reads.
type CheckpointOption func(*checkpoint)

// Resumable adds what training needs to go on as if it had never stopped: the
// optimizer's state, rate and count of steps, the place of each scheduler, and
// the context's random generator. To load, make them as they were first made.
// A [DataLoader] draws its order as an epoch starts, so save between epochs.
func Resumable(optimizer *ggml.Optimizer, schedulers ...*LRScheduler) CheckpointOption {
	return func(p *checkpoint) { p.resumable, p.optimizer, p.schedulers = true, optimizer, schedulers }
}

// Metadata adds your own facts about a model, such as class names or the epoch.
// Saving reads them from m, and loading sets them in it.
func Metadata(m *gguf.Metadata) CheckpointOption { return func(p *checkpoint) { p.metadata = m } }

// checkpoint is the things in memory that a file stands for.
type checkpoint struct {
	c          *Context
	model      Layer
	resumable  bool
	optimizer  *ggml.Optimizer
	schedulers []*LRScheduler
	metadata   *gguf.Metadata
}

func (c *Context) checkpoint(model Layer, opts []CheckpointOption) (*checkpoint, error) {
	p := &checkpoint{c: c, model: model}
	for _, opt := range opts {
		if opt != nil {
			opt(p)
		}
	}
	if c == nil || model == nil || slices.Contains(p.schedulers, nil) {
		return nil, fault.Invalid(ggml.ErrFreed, "the context, the model or a scheduler is nil")
	}
	if p.resumable {
		return p, p.optimizer.SetSteps(p.optimizer.Steps()) // fails if it is nil or freed
	}
	return p, nil
}

func (p *checkpoint) tensors() Params {
	all := slices.Concat(p.model.Parameters(), p.c.StateOf(p.model))
	for _, t := range training.OptimizerState(p.optimizer.State(), "") {
		all = append(all, t)
	}
	return all
}

// SaveModel writes a model's parameters and its state, as [Context.StateOf]
// finds it, to a GGUF file. It replaces an older file atomically. It ports ag_save_model.
func (c *Context) SaveModel(path string, model Layer, opts ...CheckpointOption) error {
	p, err := c.checkpoint(model, opts)
	if err != nil {
		return err
	}
	w, err := p.encode()
	if err != nil {
		return err
	}
	return w.WriteFile(path)
}

func (p *checkpoint) encode() (w *gguf.Writer, err error) {
	w = training.NewWriter(architecture, p.metadata)
	if p.resumable {
		saved := savedTraining{LearningRate: p.optimizer.LR(), Steps: p.optimizer.Steps(), Tensors: len(p.optimizer.State())}
		for _, s := range p.schedulers {
			saved.Schedulers = append(saved.Schedulers, s.steps)
		}
		if saved.Random, err = p.c.source.MarshalBinary(); err != nil {
			return nil, err
		}
		if err := training.SetJSON(w, keyTraining, saved); err != nil {
			return nil, err
		}
	}
	return w, training.AddTensors(w, p.tensors())
}

// LoadModel sets a model, built like the saved one, from a file of
// [Context.SaveModel]. It leaves the model in evaluation mode, or with
// [Resumable] in training mode. A file that does not fit changes nothing. It ports ag_load_model.
func (c *Context) LoadModel(path string, model Layer, opts ...CheckpointOption) error {
	f, err := gguf.Load(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := c.decode(f, model, opts); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// UnmarshalModel is [Context.LoadModel] for the bytes of a file, as go:embed gives them.
func (c *Context) UnmarshalModel(data []byte, model Layer, opts ...CheckpointOption) error {
	f, err := gguf.LoadBytes(data)
	if err != nil {
		return err
	}
	return c.decode(f, model, opts)
}

func (c *Context) decode(f *gguf.File, model Layer, opts []CheckpointOption) error {
	p, err := c.checkpoint(model, opts)
	if err != nil {
		return err
	}
	if err := p.read(f); err != nil {
		return err
	}
	model.SetTraining(p.resumable)
	return nil
}

func (p *checkpoint) read(f *gguf.File) (err error) {
	if err := training.CheckFormat(f, architecture); err != nil {
		return err
	}
	tensors := p.tensors()
	if err := checkAllAreUsed(f, tensors); err != nil {
		return err
	}
	resume := func() error { return nil }
	if p.resumable {
		if resume, err = p.readTraining(f); err != nil {
			return err
		}
	}
	if err := training.ReadTensors(f, tensors); err != nil {
		return err
	}
	training.ReadMetadata(f, p.metadata)
	return resume()
}

// checkAllAreUsed refuses a file with a weight that has no place among tensors.
func checkAllAreUsed(f *gguf.File, tensors Params) error {
	names := training.StoredNames(tensors)
	slices.Sort(names)
	for _, name := range f.TensorNames() {
		if _, used := slices.BinarySearch(names, name); !used && !training.IsOptimizerState(name) {
			return fault.New(ggml.ErrShape, "it holds the tensor %q, which this model lacks", name)
		}
	}
	return nil
}

// readTraining checks the state of training in f, and returns the function that sets it.
func (p *checkpoint) readTraining(f *gguf.File) (set func() error, err error) {
	var saved savedTraining
	var source rand.PCG
	err = training.GetJSON(f, keyTraining, &saved)
	switch tensors := len(p.optimizer.State()); {
	case errors.Is(err, gguf.ErrNotFound):
		return nil, fault.New(ggml.ErrUnsupported, "cannot resume: it was saved without the option Resumable")
	case err != nil:
		return nil, err
	case source.UnmarshalBinary(saved.Random) != nil || saved.LearningRate < 0 || slices.Min(append(saved.Schedulers, saved.Steps)) < 0:
		return nil, fault.New(gguf.ErrFormat, "the state of training is inconsistent")
	case saved.Tensors != tensors:
		return nil, fault.New(ggml.ErrUnsupported, "cannot resume with another kind of optimizer: the saved one kept %d tensors, and this one keeps %d",
			saved.Tensors, tensors)
	case len(saved.Schedulers) != len(p.schedulers):
		return nil, fault.New(ggml.ErrUnsupported, "cannot resume with %d schedulers: it was saved with %d", len(p.schedulers), len(saved.Schedulers))
	}
	return func() error {
		p.c.source = source
		for i, s := range p.schedulers {
			s.steps = saved.Schedulers[i]
		}
		return errors.Join(p.optimizer.SetLR(saved.LearningRate), p.optimizer.SetSteps(saved.Steps))
	}, training.CheckResumable(f, p.tensors(), saved.Tensors)
}
