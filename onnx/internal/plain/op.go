// Package plain has each operator of ONNX's default domain once, in Go, for any
// type and rank. It folds constants, runs what ggml cannot, and is the oracle
// for the lowering.
//
// An operator works in three steps. [New] reads a node's attributes.
// [Op.Resolve] finds what the node means for operands of given shapes, in terms
// that no longer depend on the opset. [Op.Run] computes that.
//
// Within the package, errors travel as panics, as they do in encoding/json:
// nearly every line allocates or checks. None leaves an exported function.
package plain

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// ErrUnknown means that the answer depends on the elements of a placeholder.
var ErrUnknown = errors.New("depends on a value that is not computed yet")

// ErrInternal means that an operator met a case that it should have refused, which is a bug.
var ErrInternal = errors.New("internal error")

// Op is a node whose attributes have been read. It is safe for concurrent use.
type Op struct {
	Node    *ir.Node
	types   typeSet
	resolve resolver
}

// Meaning is what a node does to operands of given shapes. It is one of this
// package's exported structs, or else something that only [Op.Run] can use.
// Axes in it count from 0, and its slices must not be changed.
type Meaning interface {
	run(c *call) results
}

type (
	results  = []*array.Array
	resolver func(in operands) Meaning
	// kernel is the meaning of an operator that nothing lowers.
	kernel func(c *call) results
)

func (k kernel) run(c *call) results { return k(c) }

func (k kernel) resolve(operands) Meaning { return k }

// simple defines an operator that has no attributes.
func simple(k kernel) func(*attributes) resolver {
	return func(*attributes) resolver { return k.resolve }
}

// direct is the resolver of an operator that nothing lowers.
func direct(k kernel) resolver { return k.resolve }

func one(a *array.Array) results { return results{a} }

// New reads the attributes of n, and has prepare make its bodies ready to run.
// The error wraps [fault.ErrUnsupported] for an operator or attribute that is missing here.
func New(n *ir.Node, prepare Preparer) (*Op, error) {
	op, err := newOp(n, prepare)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", n, err)
	}
	return op, nil
}

func newOp(n *ir.Node, prepare Preparer) (_ *Op, err error) {
	defer catch(&err)
	def, ok := definitions[n.Op]
	switch {
	case !ok || n.Domain != "":
		fail(unsupported(""))
	case n.Opset < 1:
		failf(proto.ErrFormat, "the model names no opset for the default domain")
	case n.Opset < def.since:
		fail(unsupported(fmt.Sprintf("before opset %d", def.since)))
	}
	def.checkArity(n)
	a := &attributes{node: n, prepare: prepare}
	op := &Op{Node: n, types: def.types, resolve: def.parse(a)}
	a.checkAllRead()
	return op, nil
}

// Resolve returns what the node means for operands, of which there is one for
// each of its Inputs, nil if that is absent. Any may be a placeholder; if the
// meaning depends on the elements of one, the error is [ErrUnknown].
func (o *Op) Resolve(operands []*array.Array) (_ Meaning, err error) {
	defer o.explain(&err, operands)
	defer catch(&err)
	return o.meaning(operands), nil
}

func (o *Op) meaning(in operands) Meaning {
	if first := in.at(0); first != nil && !o.types.has(first.Type()) {
		failf(fault.ErrType, "it takes %v", o.types)
	}
	for i := 1; i < len(in)-o.Node.Captured && o.types != anything; i++ {
		tensor(in[i])
	}
	return o.resolve(in)
}

// Run returns one result for each of the node's Outputs, which may be nil if
// that is absent. A result may share memory with an operand. If it needs the
// elements of a placeholder, as Shape and Size never do, the error is [ErrUnknown].
func (o *Op) Run(ctx context.Context, operands []*array.Array) (_ []*array.Array, err error) {
	defer o.explain(&err, operands)
	defer catch(&err)
	m := o.meaning(operands)
	if _, ok := m.(Known); !ok {
		for _, a := range operands {
			if a != nil && !a.Known() {
				return nil, ErrUnknown
			}
		}
	}
	out := m.run(&call{ctx: ctx, node: o.Node, in: operands})
	for len(out) < len(o.Node.Outputs) {
		out = append(out, nil)
	}
	return out[:len(o.Node.Outputs)], nil
}

// explain puts the node and its operands before an error.
func (o *Op) explain(err *error, operands []*array.Array) {
	if *err == nil || errors.Is(*err, ErrUnknown) {
		return
	}
	var described []string
	for _, a := range operands[:min(len(operands)-o.Node.Captured, 10)] {
		if a != nil {
			described = append(described, a.String())
		}
	}
	*err = fmt.Errorf("%v of %s: %w", o.Node, strings.Join(described, ", "), *err)
}

// Known is a result that is known without any computing, as that of Shape is.
type Known struct{ Value *array.Array }

func (k Known) run(*call) results { return one(k.Value) }

// call is one run of a node.
type call struct {
	ctx  context.Context
	node *ir.Node
	in   operands
	work int
}

// tick notes about n steps of work, and now and then ends the call if its context has ended.
func (c *call) tick(n int) {
	if c.work += n + 1; c.work > 1<<18 {
		c.poll()
	}
}

func (c *call) poll() {
	c.work = 0
	check(c.ctx.Err())
}

// failure is an error on its way to [catch].
type failure struct{ err error }

func fail(err error) { panic(failure{err}) }

func failf(kind error, format string, args ...any) { fail(fault.New(kind, format, args...)) }

func check(err error) {
	if err != nil {
		fail(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// need refuses operands that do not fit. The message will come after their shapes.
func need(ok bool, problem string) {
	if !ok {
		failf(fault.ErrShape, "%s", problem)
	}
}

// catch turns a panic into an error, so that no model can end its host.
func catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case failure:
		*err = r.err
	default:
		*err = fmt.Errorf("%w: %v", ErrInternal, r)
	}
}
