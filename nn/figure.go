package nn

import (
	"fmt"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Metric is a figure to report besides the loss and the accuracy, for each
// output. Give it to [Model.Compile], and read it with [Metrics.Figure]. It is a
// mean over the samples, whatever their weights. These are ggmlR's metrics.
type Metric string

// The metrics.
const (
	MetricMAE  Metric = "mae"  // the mean absolute error
	MetricMSE  Metric = "mse"  // the mean squared error
	MetricRMSE Metric = "rmse" // its square root
)

var metricMeasures = map[Metric]Measure{MetricMAE: absoluteError, MetricMSE: squaredError, MetricRMSE: squaredError}

func (m Metric) applyToCompile(s *settings) { s.Metrics = append(s.Metrics, metricSpec{Name: m}) }

// metricSpec is a metric, as checkpoints store it.
type metricSpec struct {
	Name    Metric   `json:"name"`
	Custom  bool     `json:"custom,omitzero"`
	Rises   bool     `json:"rises,omitzero"`   // as the model improves
	Outputs []string `json:"outputs,omitzero"` // empty for all

	measure Measure // of a custom one
}

// CustomMetric is a [Metric] of your own that falls as the model improves. It
// measures the outputs of the named layers, or all. A loaded model measures it
// only if [LoadModel] is given this option again.
func CustomMetric(name string, measure Measure, outputs ...string) CompileOption {
	return customMetric(metricSpec{Name: Metric(name), Outputs: slices.Clone(outputs), measure: measure})
}

// CustomScore is [CustomMetric] for a figure that rises as the model improves.
func CustomScore(name string, measure Measure, outputs ...string) CompileOption {
	return customMetric(metricSpec{Name: Metric(name), Rises: true, Outputs: slices.Clone(outputs), measure: measure})
}

func customMetric(spec metricSpec) CompileOption {
	spec.Custom = true
	return compileOption(func(s *settings) {
		s.require(spec.measure != nil && isName(string(spec.Name)), "a custom metric needs a function, and a name of "+nameRule)
		s.Metrics = append(s.Metrics, spec)
	})
}

// figure is one thing that is measured on one output.
type figure struct {
	name    string
	head    int
	kind    figureKind
	measure Measure // of a metric
	rises   bool
}

type figureKind int

const (
	figureLoss figureKind = iota
	figureAccuracy
	figureMean
	figureRootMean
)

// newFigures lists what is measured besides the whole loss.
func newFigures(heads []head, metrics []metricSpec) ([]figure, error) {
	var figures []figure
	uses := map[string]int{}
	for i, h := range heads {
		prefix := ""
		if uses[h.name]++; uses[h.name] > 1 { // a shared layer gives several outputs
			prefix = fmt.Sprintf("%s_%d_", h.name, uses[h.name])
		} else if len(heads) > 1 {
			prefix = h.name + "_"
		}
		if len(heads) > 1 || h.ignored != nil {
			figures = append(figures, figure{name: prefix + nameLoss, head: i, kind: figureLoss})
		}
		if !h.regresses() {
			figures = append(figures, figure{name: prefix + nameAccuracy, head: i, kind: figureAccuracy, rises: true})
		}
		for _, m := range metrics {
			if h.loss != Penalty && (len(m.Outputs) == 0 || slices.Contains(m.Outputs, h.name)) {
				figures = m.appendTo(figures, prefix, i)
			}
		}
	}

	for _, m := range metrics {
		if !m.Custom && metricMeasures[m.Name] == nil {
			return nil, fault.New(ggml.ErrUnsupported, "there is no metric %q", m.Name)
		}
		if m.Name == nameLoss || m.Name == nameAccuracy {
			return nil, fault.New(ggml.ErrUnsupported, "a custom metric cannot be named %q", m.Name)
		}
		if i := slices.IndexFunc(m.Outputs, func(name string) bool { return uses[name] == 0 }); i >= 0 {
			return nil, fault.New(ggml.ErrUnsupported, "metric %q is for %q, which is not an output of the model", m.Name, m.Outputs[i])
		}
	}
	taken := map[string]bool{}
	for _, f := range figures {
		if taken[f.name] {
			return nil, fault.New(ggml.ErrUnsupported, "two figures are named %q", f.name)
		}
		taken[f.name] = true
	}
	return figures, nil
}

// appendTo adds the metric's figure for one output, unless its function is not at hand.
func (m metricSpec) appendTo(figures []figure, prefix string, head int) []figure {
	f := figure{name: prefix + string(m.Name), head: head, kind: figureMean, measure: m.measure, rises: m.Rises}
	if !m.Custom {
		if f.measure = metricMeasures[m.Name]; m.Name == MetricRMSE {
			f.kind = figureRootMean
		}
	}
	if f.measure == nil {
		return figures
	}
	return append(figures, f)
}
