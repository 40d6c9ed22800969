package training

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
)

// The parts of a checkpoint that ag and nn have in common. docs/training.md describes the format.
const (
	formatVersion   = 1
	keyArchitecture = "general.architecture"
	keyVersion      = ".format_version" // after the name of the package
	userPrefix      = "user."
	optimizerPrefix = "optimizer."
)

// Named is a tensor and its name in a checkpoint. An ag.Param has this form.
type Named = struct {
	Name   string
	Tensor *ggml.Tensor
}

// NewWriter starts a checkpoint of the named package, with the user's metadata.
func NewWriter(pkg string, user *gguf.Metadata) *gguf.Writer {
	w := &gguf.Writer{}
	w.Metadata.Set(keyArchitecture, gguf.ValueOf(pkg))
	w.Metadata.Set(pkg+keyVersion, gguf.ValueOf[uint32](formatVersion))
	for key, value := range user.All() {
		w.Metadata.Set(userPrefix+key, value)
	}
	return w
}

// CheckFormat returns an error unless f is a checkpoint of the named package that this program understands.
func CheckFormat(f *gguf.File, pkg string) error {
	metadata := f.Metadata()
	if name, _ := gguf.Get[string](metadata, keyArchitecture); name != pkg {
		return fault.New(gguf.ErrFormat, "it is not a checkpoint of package %s: its architecture is %.60q", pkg, name)
	}
	version, err := metadata.Int(pkg + keyVersion)
	if err == nil && version > formatVersion {
		err = fault.New(ggml.ErrUnsupported,
			"it has checkpoint format %d, which is newer than this program's %d: upgrade to read it", version, formatVersion)
	}
	return err
}

// ReadMetadata adds the user's metadata in f to user.
func ReadMetadata(f *gguf.File, user *gguf.Metadata) {
	for key, value := range f.Metadata().All() {
		if name, ok := strings.CutPrefix(key, userPrefix); ok {
			user.Set(name, value)
		}
	}
}

// SetJSON stores value under key.
func SetJSON[T any](w *gguf.Writer, key string, value T) error {
	text, err := json.Marshal(value)
	w.Metadata.Set(key, gguf.ValueOf(string(text)))
	return err
}

// GetJSON reads what SetJSON stored. If f lacks the key, the error is gguf.ErrNotFound.
func GetJSON[T any](f *gguf.File, key string, value *T) error {
	text, err := gguf.Get[string](f.Metadata(), key)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(text), value); err != nil {
		return fmt.Errorf("%w: %s: %w", gguf.ErrFormat, key, err)
	}
	return nil
}

// OptimizerState names tensors that only resuming needs. Each group of them has a suffix of its own.
func OptimizerState(tensors []*ggml.Tensor, suffix string) []Named {
	named := make([]Named, len(tensors))
	for i, t := range tensors {
		named[i] = Named{fmt.Sprintf("%s%d%s", optimizerPrefix, i, suffix), t}
	}
	return named
}

// IsOptimizerState reports whether the named tensor of a checkpoint is needed only to resume training.
func IsOptimizerState(name string) bool {
	rest, ok := strings.CutPrefix(name, optimizerPrefix)
	return ok && rest != "" && rest[0] >= '0' && rest[0] <= '9'
}

// CheckResumable returns why a run cannot go on from f with these weights, if its optimizer had the given number of tensors.
func CheckResumable[T ~Named](f *gguf.File, weights []T, optimizerTensors int) error {
	const remedy = "resume from the checkpoint that it was made from, or start a new run from these weights"
	for i, name := range StoredNames(weights) {
		if info, err := f.TensorInfo(name); err == nil && info.Type != Named(weights[i]).Tensor.Type() {
			return fault.New(ggml.ErrUnsupported,
				"cannot resume: the checkpoint was quantized to %v, so it lacks the exact weights and the optimizer's state; %s", info.Type, remedy)
		}
	}
	if optimizerTensors > 0 && !slices.ContainsFunc(f.TensorNames(), IsOptimizerState) {
		return fault.New(ggml.ErrUnsupported, "cannot resume: the optimizer's state was removed from the checkpoint, as quantizing does; %s", remedy)
	}
	return nil
}

// StoredNames returns the name under which each tensor is stored. That is its
// own, unless an earlier tensor has it too or it is too long for the format.
func StoredNames[T ~Named](tensors []T) []string {
	names, uses := make([]string, len(tensors)), map[string]int{}
	for i, t := range tensors {
		name := Named(t).Name
		if uses[name]++; uses[name] > 1 || name == "" {
			name = fmt.Sprintf("%s#%d", name, uses[name])
		}
		if len(name) > gguf.MaxNameLen {
			hash := fnv.New64a()
			hash.Write([]byte(name))
			tail := fmt.Sprintf("#%016x", hash.Sum64())
			name = strings.ToValidUTF8(name[:gguf.MaxNameLen-len(tail)], "") + tail
		}
		names[i] = name
	}
	return names
}

// AddTensors adds the tensors to a checkpoint.
func AddTensors[T ~Named](w *gguf.Writer, tensors []T) error {
	for i, name := range StoredNames(tensors) {
		if err := w.AddTensor(name, Named(tensors[i]).Tensor); err != nil {
			return err
		}
	}
	return nil
}

// ReadTensors sets all the tensors from the file or, if it is unfit, none.
func ReadTensors[T ~Named](f *gguf.File, tensors []T) error {
	setters := make([]func() error, len(tensors))
	for i, name := range StoredNames(tensors) {
		var err error
		if setters[i], err = read(f, name, Named(tensors[i]).Tensor); err != nil {
			return err
		}
	}
	for _, set := range setters {
		if err := set(); err != nil {
			return err
		}
	}
	return nil
}

// read reads a tensor of f, and returns the function that gives t its value.
func read(f *gguf.File, name string, t *ggml.Tensor) (set func() error, err error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	info, err := f.TensorInfo(name)
	if err != nil {
		return nil, err
	}
	shape := [4]int{1, 1, 1, 1}
	copy(shape[:], info.Shape)
	switch {
	case info.Nelements() != t.Nelements():
		return nil, fault.New(ggml.ErrShape, "tensor %q has %d values, not %d", name, info.Nelements(), t.Nelements())
	case shape != t.Shape():
		return nil, fault.New(ggml.ErrShape, "tensor %q has the shape %v, not %v", name, shape, t.Shape())
	case t.Type() == ggml.TypeF32:
		values, err := f.TensorData(name)
		return func() error { return t.SetF32(values) }, err
	case t.Type() != info.Type:
		return nil, fault.New(ggml.ErrType, "tensor %q is %v, not %v", name, info.Type, t.Type())
	}
	data, err := f.TensorBytes(name)
	return func() error { return t.SetData(data, 0) }, err
}
