package onnx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// Summary describes a model. Its counts are of what the outputs need, with
// functions inlined and subgraphs included.
type Summary struct {
	Producer        string // the exporter and its version
	IRVersion       int
	Opsets          map[string]int    // by domain; the default one is "ai.onnx"
	Metadata        map[string]string // where exporters put class names, sample rates and the like
	Inputs, Outputs []Info
	Operators       map[string]int // the number of nodes of each, but for Constant
	NWeights        int            // the elements of all initializers and constants
	WeightBytes     int            // as they are stored
	Unsupported     []string       // the reasons for which [Load] would refuse the model
}

// Inspect describes the model at path, even one that [Load] refuses as unsupported.
func Inspect(path string) (Summary, error) {
	_, summary, err := inspect(func() (*proto.Model, error) { return proto.ReadModel(path) })
	if err != nil {
		return Summary{}, failed("Inspect "+path, err)
	}
	return summary, nil
}

// Summary describes the model.
func (m *Model) Summary() Summary {
	if m == nil {
		return Summary{}
	}
	s := m.summary
	s.Opsets, s.Metadata, s.Operators = maps.Clone(s.Opsets), maps.Clone(s.Metadata), maps.Clone(s.Operators)
	s.Inputs, s.Outputs = m.Inputs(), m.Outputs()
	return s
}

// inspect reads a model, of whose weights the graph is then the only holder.
func inspect(read func() (*proto.Model, error)) (*ir.Graph, Summary, error) {
	file, err := read()
	if err != nil {
		return nil, Summary{}, err
	}
	graph, err := ir.Build(file)
	if err != nil {
		return nil, Summary{}, err
	}
	s := Summary{
		Producer: strings.TrimSpace(file.Producer + " " + file.ProducerVersion), IRVersion: file.IRVersion,
		Opsets: map[string]int{}, Metadata: file.Metadata, Inputs: infosOf(graph.Inputs), Outputs: infosOf(graph.Outputs),
	}
	for domain, version := range file.Opsets {
		s.Opsets[cmp.Or(domain, "ai.onnx")] = version
	}
	s.count(graph)
	s.Unsupported, err = plain.Missing(graph)
	return graph, s, err
}

func (s *Summary) count(graph *ir.Graph) {
	s.Operators = map[string]int{}
	counted := map[*array.Array]bool{nil: true}
	for g := range graph.All() {
		for _, n := range g.Nodes {
			s.Operators[n.Operator()]++
		}
		for _, v := range g.Values {
			if !counted[v.Constant] {
				counted[v.Constant] = true
				s.NWeights += v.Constant.Len()
				s.WeightBytes += len(v.Constant.Bytes())
			}
		}
	}
}

// String returns the summary as a table, without the metadata.
func (s Summary) String() string {
	var b strings.Builder
	section := func(title string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(&b, "%-12s %s\n", title, line)
			title = ""
		}
	}
	counts := func(m map[string]int) (lines []string) {
		for _, name := range slices.Sorted(maps.Keys(m)) {
			lines = append(lines, fmt.Sprint(terminal.Name(name), " ", m[name]))
		}
		return lines
	}
	section("Producer", cmp.Or(terminal.Name(s.Producer), "unknown"))
	section("IR version", strconv.Itoa(s.IRVersion))
	section("Opsets", counts(s.Opsets)...)
	section("Inputs", each(s.Inputs, Info.String)...)
	section("Outputs", each(s.Outputs, Info.String)...)
	section("Weights", fmt.Sprintf("%d in %d bytes", s.NWeights, s.WeightBytes))
	section("Operators", counts(s.Operators)...)
	section("Unsupported", each(s.Unsupported, terminal.Name)...)
	if len(s.Unsupported) == 0 {
		section("Unsupported", "nothing")
	}
	return b.String()
}

func each[T any](list []T, text func(T) string) []string {
	lines := make([]string, len(list))
	for i, item := range list {
		lines[i] = text(item)
	}
	return lines
}
