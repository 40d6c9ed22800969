package lower

import (
	"context"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// movedOperands returns the operands whose elements n only puts in other places, if it is a gather or scatter of that kind.
func movedOperands(n *ir.Node) []int {
	switch n.Op {
	case "GatherElements", "GatherND", "ReverseSequence":
		return []int{0}
	case "Scatter", "ScatterElements", "ScatterND":
		if reduction := n.Attributes["reduction"]; reduction == nil || reduction == "none" {
			return []int{0, 2}
		}
	}
	return nil
}

// rearrange lowers such a node if its other operands are constant. It runs the operator
// once on the numbers of the elements, which shows where each one of the result comes from.
func (b *Builder) rearrange(ctx context.Context, op *plain.Op, in operands, data []int) *Value {
	for i, v := range in {
		if moved := slices.Contains(data, i); moved && (v.Type != in[0].Type || !holds(v.Type)) || !moved && (v.indices() == nil || v.constant() == nil) {
			return nil
		}
	}
	numbered, total := make([]*array.Array, len(in)), 0
	var sources []*Value
	for i, v := range in {
		if numbered[i] = v.constant(); !slices.Contains(data, i) {
			continue
		}
		var err error
		if numbered[i], err = array.New(array.Int32, v.Shape...); err != nil || total+v.len() > math.MaxInt32 {
			return nil
		}
		for k, numbers := 0, array.Data[int32](numbered[i]); k < len(numbers); k++ {
			numbers[k] = int32(total + k)
		}
		if total += v.len(); v.len() > 0 {
			sources = append(sources, b.reshape(v, v.len()))
		}
	}
	out, err := op.Run(ctx, numbered)
	if err != nil || out[0].Len() == 0 {
		return nil
	}

	from := array.Data[int32](out[0])
	run := len(from) // they come in rows of this length, each of which starts at a multiple of it
	for i, at := range from {
		if i == 0 || at != from[i-1]+1 {
			run = gcd(gcd(run, i), int(at))
		}
	}
	rows := make([]int32, len(from)/run)
	for i := range rows {
		rows[i] = from[i*run] / int32(run)
	}
	return result(b.rowsAt(b.flat(b.concat(0, sources...)), run, rows), in[0].Type, out[0].Shape())
}
