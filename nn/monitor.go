package nn

import (
	"hash/fnv"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Monitor is the figure that [EarlyStopping], [ReduceOnPlateau] or [RestoreBest] watches.
type Monitor int

// The figures of every [Epoch]. [Watch] gives the others.
const (
	ValidationLoss Monitor = iota
	ValidationAccuracy
	TrainLoss
	TrainAccuracy
)

const validationPrefix = "val_"

var monitorNames = map[Monitor]string{
	ValidationLoss: validationPrefix + nameLoss, ValidationAccuracy: validationPrefix + nameAccuracy,
	TrainLoss: nameLoss, TrainAccuracy: nameAccuracy,
}

// Watch returns the Monitor for a figure of training, named as for
// [Metrics.Figure], or with "val_" before that for validation: "val_mae".
func Watch(figure string) Monitor {
	for monitor, name := range monitorNames {
		if name == figure {
			return monitor
		}
	}
	// A Monitor is a number, so it stands for the name by a hash, below the constants.
	hash := fnv.New64a()
	hash.Write([]byte(figure))
	return Monitor(-1 - int(hash.Sum64()&math.MaxInt))
}

// watched is a Monitor and, once resolved, the figure of a model that it stands for.
type watched struct {
	monitor    Monitor
	figure     figure
	validation bool
}

// watch returns what monitor will stand for when the run starts.
func (f *fitSettings) watch(monitor Monitor) *watched {
	w := &watched{monitor: monitor}
	f.watches = append(f.watches, w)
	return w
}

func (w *watched) resolve(n *network, validates bool) error {
	figures := []figure{{name: nameLoss}}
	if slices.ContainsFunc(n.heads, func(h head) bool { return !h.regresses() }) {
		figures = append(figures, figure{name: nameAccuracy, rises: true})
	} else if w.monitor == ValidationAccuracy || w.monitor == TrainAccuracy {
		return fault.New(ggml.ErrUnsupported, "a regression has no accuracy to watch")
	}
	var names []string
	for _, f := range append(figures, n.figures...) {
		w.figure, w.validation = f, w.monitor == Watch(validationPrefix+f.name)
		switch {
		case w.validation && !validates:
			return fault.New(ggml.ErrUnsupported, "watching a validation figure needs ValidationSplit or ValidationData")
		case w.validation || w.monitor == Watch(f.name):
			return nil
		case !slices.Contains(names, f.name):
			names = append(names, f.name)
		}
	}
	return fault.New(ggml.ErrUnsupported, "there is no monitor for that figure: the model has %s, each also after %q",
		strings.Join(names, ", "), validationPrefix)
}

// badness returns the figure so that lower is better, or NaN if the epoch lacks it.
func (w *watched) badness(e Epoch) float64 {
	metrics := e.Train
	if w.validation {
		metrics = e.Validation
	}
	if w.figure.rises {
		return -metrics.Figure(w.figure.name)
	}
	return metrics.Figure(w.figure.name)
}
