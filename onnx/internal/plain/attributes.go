package plain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// attributes reads those of a node, and notes which, so that none is silently ignored.
type attributes struct {
	node    *ir.Node
	prepare Preparer
	read    []string
}

// lookUp returns the named attribute, if the node has it.
func lookUp[T any](a *attributes, name string) (value T, ok bool) {
	given, ok := a.node.Attributes[name]
	if !ok {
		return value, false
	}
	a.read = append(a.read, name)
	if value, ok = given.(T); !ok {
		failf(proto.ErrFormat, "attribute %s is of the wrong kind", name)
	}
	return value, true
}

func (a *attributes) checkAllRead() {
	for _, name := range slices.Sorted(maps.Keys(a.node.Attributes)) {
		if !slices.Contains(a.read, name) && !strings.HasPrefix(name, "__") { // such a name is an exporter's own note
			fail(unsupported("with attribute " + name))
		}
	}
}

func (a *attributes) opset() int { return a.node.Opset }

func (a *attributes) has(name string) bool {
	_, ok := a.node.Attributes[name]
	return ok
}

// ignore accepts attributes that make no difference here.
func (a *attributes) ignore(names ...string) { a.read = append(a.read, names...) }

// require refuses a node that lacks one of the attributes.
func (a *attributes) require(names ...string) {
	for _, name := range names {
		if !a.has(name) {
			failf(proto.ErrFormat, "attribute %s is missing", name)
		}
	}
}

func (a *attributes) int(name string, otherwise int) int {
	if v, ok := lookUp[int64](a, name); ok {
		return int(v)
	}
	return otherwise
}

// maxSetting bounds sizes, strides and pads, so that a product of two cannot overflow.
const maxSetting = 1 << 30

func checkSetting(name string, v, least int) {
	if v < least || v > maxSetting {
		failf(proto.ErrFormat, "attribute %s holds %d, which is outside %d to 2^30", name, v, least)
	}
}

// size returns an integer that must be at least least, if it is given.
func (a *attributes) size(name string, least, otherwise int) int {
	v := a.int(name, otherwise)
	if a.has(name) {
		checkSetting(name, v, least)
	}
	return v
}

// sizes returns integers that must be at least least.
func (a *attributes) sizes(name string, least int) []int {
	list := a.ints(name)
	for _, v := range list {
		checkSetting(name, v, least)
	}
	return list
}

func (a *attributes) flag(name string, otherwise bool) bool {
	if v, ok := lookUp[int64](a, name); ok {
		return v != 0
	}
	return otherwise
}

func (a *attributes) float(name string, otherwise float32) float64 {
	if v, ok := lookUp[float32](a, name); ok {
		return float64(v)
	}
	return float64(otherwise)
}

// ints returns nil if the node lacks the attribute.
func (a *attributes) ints(name string) []int {
	if list, ok := lookUp[[]int64](a, name); ok {
		return toInts(list)
	}
	return nil
}

func (a *attributes) floats(name string) []float32 {
	list, _ := lookUp[[]float32](a, name)
	return list
}

// choice returns one of the choices, by default the first.
func (a *attributes) choice(name string, choices ...string) string {
	v, ok := lookUp[string](a, name)
	if !ok || v == "" {
		return choices[0]
	}
	if !slices.Contains(choices, v) {
		fail(unsupported(fmt.Sprintf("with %s %q", name, v)))
	}
	return v
}

func (a *attributes) elementType(name string, otherwise array.Type) array.Type {
	t := array.Type(a.size(name, 0, 0))
	if t == array.Undefined {
		return otherwise
	}
	checkHeld(t)
	return t
}

func checkHeld(t array.Type) {
	if t.Size() == 0 {
		fail(unsupported("for " + t.String()))
	}
}

// intsOrOperand reads integers that were an attribute until some opset made
// them operand i. They are nil if the node gives none.
func (a *attributes) intsOrOperand(name string, i, since int) func(operands) []int {
	if a.opset() >= since {
		return func(in operands) []int { return in.ints(i) }
	}
	list := a.ints(name)
	return func(operands) []int { return list }
}

// body prepares a subgraph.
func (a *attributes) body(name string) (*ir.Graph, Runner) {
	a.require(name)
	g, _ := lookUp[*ir.Graph](a, name)
	return g, must(a.prepare(g))
}
