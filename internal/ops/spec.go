package ops

import (
	"strconv"

	"github.com/ggml/ggml/internal/capi"
)

// Fn identifies a primitive operation: one that makes exactly one graph node.
type Fn uint16

// spec is a row of the table in internal/gen/opgen.
type spec struct {
	name       string
	op         Op
	outOfPlace Fn
	operands   []operand
	ints       []string // the names of the integer arguments
	sizes      int      // how many of them, from the first, need not fit 32 bits
	floats     int
	empty      bool // an empty operand can give a result that is not empty
	view       bool // nothing is computed
}

type operand struct {
	name     string
	types    typeSet
	layout   layout
	copied   bool // a wrong layout is mended by a copy instead of refused
	optional bool
	written  bool
}

// String returns the name of the operation's Go method.
func (f Fn) String() string { return specs[f].name }

// Op returns the kind of node that f makes.
func (f Fn) Op() Op { return specs[f].op }

// OutOfPlace returns the operation that f is the in-place form of, if it is one.
func (f Fn) OutOfPlace() (Fn, bool) { return specs[f].outOfPlace, specs[f].outOfPlace != FnNone }

// IsView reports whether f computes nothing and only describes its operand's memory anew.
func (f Fn) IsView() bool { return specs[f].view }

// NeedsAccelerator reports whether f has a kernel only in the CPU accelerator. Users cannot apply such an op.
func (f Fn) NeedsAccelerator() bool { return f == FnRecurrent || f == FnRecurrentBack }

// Op is a kind of graph node. Its numbers are ggmlR's, whichever ggml is linked.
type Op int

var linkedOps = func() (table [len(opNames)]capi.OpInfo) {
	linked := capi.LinkedOps()
	for op, name := range opNames {
		table[op] = linked[name]
	}
	return table
}()

// Name returns ggml's name for op, or "" if there is no such op.
func (op Op) Name() string {
	if op < 0 || int(op) >= len(opNames) {
		return ""
	}
	return opNames[op]
}

// String is Name, with a number for an op that has none.
func (op Op) String() string {
	if name := op.Name(); name != "" {
		return name
	}
	return "op(" + strconv.Itoa(int(op)) + ")"
}

// Linked returns what the linked ggml says of op.
func (op Op) Linked() capi.OpInfo {
	if op.Name() == "" {
		return capi.OpInfo{}
	}
	return linkedOps[op]
}
