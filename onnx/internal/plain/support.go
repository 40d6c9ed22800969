package plain

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// MaxOpset is the newest opset of the default domain whose operators are known.
const MaxOpset = 26

// unsupportedError says in what case an operator is missing; it is empty if it always is.
type unsupportedError string

func unsupported(when string) error { return unsupportedError(when) }

func (e unsupportedError) Error() string { return strings.TrimSpace("unsupported " + string(e)) }

func (unsupportedError) Unwrap() error { return fault.ErrUnsupported }

// Missing lists, in order, all that g and its bodies need and this package
// lacks. If nothing is missing, the error is that of the first malformed node.
func Missing(g *ir.Graph) ([]string, error) {
	missing := map[string]bool{}
	var malformed error
	noteType := func(t array.Type) {
		if t != array.Undefined && t.Size() == 0 {
			missing["tensors of "+t.String()] = true
		}
	}
	for graph := range g.All() {
		for _, port := range slices.Concat(graph.Inputs, graph.Outputs) {
			if noteType(port.Type); port.Container != "" && (graph == g || port.Container != "sequence") {
				missing[port.Container+" inputs and outputs"] = true
			}
		}
		for _, v := range graph.Values {
			if v.Constant != nil {
				noteType(v.Constant.Type())
			}
		}
		for _, n := range graph.Nodes {
			if n.Domain == "" && n.Opset > MaxOpset {
				missing[fmt.Sprintf("opset %d", n.Opset)] = true
			}
			_, err := New(n, func(*ir.Graph) (Runner, error) { return nil, nil })
			if when, ok := errors.AsType[unsupportedError](err); ok {
				missing[strings.TrimSpace(n.Operator()+" "+string(when))] = true
			} else if malformed == nil {
				malformed = err
			}
		}
	}
	if len(missing) > 0 {
		return slices.Sorted(maps.Keys(missing)), nil
	}
	return nil, malformed
}

// Operator says how far one is supported.
type Operator struct {
	Name  string
	Since int    // the first opset
	Takes string // as its first operand
}

// Operators lists them all, by name.
func Operators() (list []Operator) {
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		def := definitions[name]
		op := Operator{name, def.since, def.types.String()}
		if def.most == 0 {
			op.Takes = "none"
		}
		list = append(list, op)
	}
	return list
}

// definition is a row of the table of operators.
type definition struct {
	since       int // the first opset
	least, most int // operands; the first least of them cannot be absent
	results     int // at most
	types       typeSet
	parse       func(*attributes) resolver
}

// many is the number of operands or results of an operator that takes any number.
const many = math.MaxInt

func (d definition) checkArity(n *ir.Node) {
	inputs := n.Inputs[:len(n.Inputs)-n.Captured]
	if len(inputs) < d.least || len(inputs) > d.most || len(n.Outputs) > d.results {
		failf(proto.ErrFormat, "it cannot have %d inputs and %d outputs", len(inputs), len(n.Outputs))
	}
	if d.most == many && d.least > 0 {
		needPresent(inputs)
	}
	needPresent(inputs[:d.least])
}

func needPresent(inputs []ir.ID) {
	if slices.Contains(inputs, ir.Absent) {
		failf(proto.ErrFormat, "an input that it needs is left out")
	}
}
