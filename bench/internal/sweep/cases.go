// Package sweep makes a timed case of every op that ggml has a kernel for, with
// each type and layout that the op table accepts, and of every quantizer.
package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/test/opcases"
)

// A Case is one node, or a call of a quantizer.
type Case struct {
	Name  string
	Op    string
	Type  capi.Type // what its operands or its result have besides F32, if anything
	Kind  Kind
	Large bool // worth all the threads

	call     opcases.Case
	operands []capi.Desc
	node     capi.Node // for a quantizer, its result
}

// Cases returns the whole sweep, in the same order in every process.
func Cases() []Case {
	var all []Case
	seen := map[string]bool{}
	for _, size := range sizes {
		for _, call := range size.calls() {
			for _, c := range variants(call) {
				// Calls that differ only in what their kernel never sees are one case.
				if key := c.signature(); !seen[key] {
					seen[key], c.Large = true, size.large
					all = append(all, c)
				}
			}
		}
		all = append(all, quantizers(size)...)
	}
	return all
}

// Timed reports whether the sweep is to have cases of fn. A view computes nothing, an
// in-place form shares its kernel, and ggml has no kernel to compare our own nodes with.
func Timed(fn ops.Fn) bool {
	_, inPlace := fn.OutOfPlace()
	return fn != ops.FnNone && !inPlace && !fn.IsView() && fn.Op() != ops.OpCustom
}

func types() (valid []capi.Type) {
	for t := range capi.Type(64) {
		if t.Valid() {
			valid = append(valid, t)
		}
	}
	return valid
}

// An operandSet has a bit for each operand.
type operandSet uint

const (
	first, second operandSet = 1, 2
	keysAndValues operandSet = 0b110
	every                    = ^operandSet(0)
)

func (s operandSet) has(i int) bool { return s>>i&1 != 0 }

// A layout gives the dimensions from the fastest in memory to the slowest, and the spare blocks after a row.
type layout struct {
	name string
	axes [4]int
	gap  int
}

var layouts = []layout{
	{"", [4]int{0, 1, 2, 3}, 0},
	{"padded", [4]int{0, 1, 2, 3}, 16},
	{"transposed", [4]int{1, 0, 2, 3}, 0},
	{"permuted", [4]int{0, 2, 1, 3}, 0},
}

// apply gives d the layout, and reports false if d cannot have it or would be contiguous all the same.
func (l layout) apply(d *capi.Desc) bool {
	if d.Type.Quantized() && l.axes[0] != 0 {
		return false
	}
	laid, counts, stride := *d, d.Ne, d.Type.Size()
	counts[0] = d.Ne[0]/d.Type.BlockLen() + (l.gap+d.Type.BlockLen()-1)/d.Type.BlockLen()
	for _, axis := range l.axes {
		laid.Nb[axis] = stride
		stride *= counts[axis]
	}
	if laid.Contiguous() {
		return false
	}
	*d = laid
	return true
}

// variants tries each type in each place, and each layout on as many operands as can bear it.
func variants(call opcases.Case) (accepted []Case) {
	for _, t := range types() {
		for _, typed := range []operandSet{first, second, keysAndValues, every} {
			for _, l := range layouts {
				for _, laid := range []operandSet{every, first, second} {
					if c, ok := variant(call, t, typed, l, laid); ok {
						accepted = append(accepted, c)
						break
					}
				}
			}
		}
	}
	return accepted
}

func variant(call opcases.Case, t capi.Type, typed operandSet, l layout, laid operandSet) (c Case, ok bool) {
	c = Case{Op: call.Fn.String(), Kind: kindOf(call.Fn), call: call, operands: make([]capi.Desc, len(call.In))}
	request := ops.Call{Fn: call.Fn, Args: call.Args}
	words := []string{c.Op}
	for i, o := range call.In {
		operandType, free := capi.F32, false
		switch {
		case o.Ints != nil:
			operandType = capi.I32
		case call.Fn == ops.FnFlashAttnExt && i == attentionMask:
			operandType = capi.F16
		case typed.has(i):
			operandType, c.Type, free = t, t, true
		default:
			free = true
		}
		d, err := capi.NewDesc(operandType, o.Ne)
		if err != nil {
			return c, false
		}
		if words = append(words, d.String()); free && laid.has(i) && l.apply(&d) {
			words, ok = append(words, l.name), true
		}
		c.operands[i] = d
		request.In[i] = &c.operands[i]
	}
	if l.name != "" && !ok {
		return c, false
	}
	// An operand that must first be copied makes two nodes, each of which has a case of its own.
	if copied, err := ops.Check(&request); err != nil || copied != 0 {
		return c, false
	}
	node, err := ops.Build(&request)
	if c.node = node; call.Fn == ops.FnCast {
		words = append(words, "to", node.Desc.Type.String())
		if node.Desc.Type.Quantized() || c.Type == capi.F32 {
			c.Type = node.Desc.Type
		}
	} else {
		words = slices.Concat(words, arguments(call.Args.Ints[:]), arguments(call.Args.Floats[:]))
	}
	c.Name = strings.Join(words, " ")
	return c, err == nil
}

// arguments formats the values up to the last that is not zero.
func arguments[T int | float32](values []T) []string {
	for len(values) > 0 && values[len(values)-1] == 0 {
		values = values[:len(values)-1]
	}
	if len(values) == 0 {
		return nil
	}
	return []string{fmt.Sprint(values)}
}

// signature is what the kernel sees.
func (c *Case) signature() string {
	seen := []capi.Desc{c.node.Desc}
	for _, operand := range c.node.Src {
		if operand >= 0 {
			seen = append(seen, c.operands[operand])
		}
	}
	return fmt.Sprintf("%d", seen)
}

// quantizers returns a case of QuantizeChunk for each type that it takes.
func quantizers(s size) (all []Case) {
	for _, t := range types() {
		if !t.Quantized() && t != capi.F16 && t != capi.BF16 {
			continue
		}
		ne := [4]int{256, s.quantizedRows(t), 1, 1}
		from, _ := capi.NewDesc(capi.F32, ne)
		to, _ := capi.NewDesc(t, ne)
		all = append(all, Case{
			Name: fmt.Sprint("QuantizeChunk ", &from, " to ", t), Op: "QuantizeChunk", Type: t, Kind: Quantizers,
			operands: []capi.Desc{from}, node: capi.Node{Desc: to},
		})
	}
	return all
}
