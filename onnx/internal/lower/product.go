package lower

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// matMul scales the product instead of an operand, which may be a whole cache of keys.
func (b *Builder) matMul(m plain.MatMul, x, w *Value) *Value {
	x, xFactor := x.unscaled()
	w, wFactor := w.unscaled()
	x = b.reshape(x, slices.Concat(m.BatchA, []int{m.M, m.K})...)
	w = b.reshape(w, slices.Concat(m.BatchB, []int{m.K, m.N})...)
	y := b.reshape(b.product(x, w), m.Shape...).madeBy(opProduct, nil, nil)
	return b.scale(y, xFactor*wFactor)
}

func (b *Builder) gemm(m plain.Gemm, in operands) *Value {
	x, w := in[0], in[1]
	if m.TransA {
		x = x.flipped()
	}
	if m.TransB {
		w = w.flipped()
	}
	y := b.scale(b.product(x, w), m.Alpha)
	if bias := in.at(2); bias != nil && m.Beta != 0 {
		y = b.add(y, b.scale(bias, m.Beta))
	}
	return y
}

// product multiplies matrices of [M, K] by ones of [K, N]. The operands have one rank, and their leading axes broadcast.
func (b *Builder) product(x, w *Value) *Value {
	lead := x.rank() - 2
	batch, err := array.Broadcast(x.Shape[:lead], w.Shape[:lead])
	if err != nil {
		return b.failed(x.Type, x.Shape)
	}
	m, k, n := x.Shape[lead], x.Shape[lead+1], w.Shape[lead+1]
	shape := append(slices.Clip(batch), m, n)
	x, w = x.expand(append(slices.Clip(batch), m, k)...), w.expand(append(slices.Clip(batch), k, n)...)

	if one := w.oneMatrix(); one != nil {
		return b.multiply(b.reshape(x, x.len()/k, k), one).reshaped(shape...)
	}
	if x.oneMatrix() != nil {
		return b.product(w.flipped(), x.flipped()).flipped()
	}
	if once := w.unrepeated(); once != nil {
		return b.multiply(b.reshape(x, once.Shape[0], w.mem.times*m, k), once).reshaped(shape...)
	}
	if x.compact() != x {
		x = b.dense(x)
	}
	batches := merged(x.batches(), w.batches())
	if batches[0].rank() > maxDims-2 {
		x, w = b.dense(x), b.dense(w)
		batches = merged(x.batches(), w.batches())
	}
	return b.multiply(x.withBatches(batches[0]), w.withBatches(batches[1].compact())).reshaped(shape...)
}

// batches returns the first element of each matrix.
func (v *Value) batches() *Value {
	return v.view(v.offset, v.Shape[:v.rank()-2], v.strides[:v.rank()-2])
}

// withBatches returns the matrices of v that start at the elements of firsts.
func (v *Value) withBatches(firsts *Value) *Value {
	lead := v.rank() - 2
	return v.view(v.offset, slices.Concat(firsts.Shape, v.Shape[lead:]), slices.Concat(firsts.strides, v.strides[lead:]))
}

// oneMatrix returns the matrix that all those of v are, or nil.
func (v *Value) oneMatrix() *Value {
	if v.batches().compact().len() > 1 {
		return nil
	}
	return v.withBatches(&Value{})
}

// unrepeated returns the distinct matrices of v, if it is a copy that repeats each
// of them, as grouped-query attention does with its keys and values. Otherwise it returns nil.
func (v *Value) unrepeated() *Value {
	m := v.mem
	if m.once == nil || v.len() != m.size || v.offset != 0 || v.compact() != v {
		return nil
	}
	if firsts := merged(v.batches())[0]; firsts.rank() != 1 || firsts.strides[0] != m.block || firsts.Shape[0]*m.block != m.size {
		return nil
	}
	once := v.withBatches(&Value{Shape: []int{m.once.len() / m.block}, strides: []int{m.block}})
	once.mem, once.offset = m.once.mem, m.once.offset
	return once
}

// multiply is product for up to two leading axes, along which only w may have a single matrix. Its result is dense.
func (b *Builder) multiply(x, w *Value) *Value {
	last := w.rank() - 1
	k, n := w.Shape[last-1], w.Shape[last]
	shape := array.With(x.Shape, last, n)
	if x.compact() != x {
		x = b.dense(x)
	}
	if w.compact() != w {
		w = b.dense(w)
	}
	var t *ggml.Tensor
	switch weights := w.flipped().matrixOfWeights(n, k); {
	case weights != nil:
		t = b.c.MulMat(weights, b.strided(x))
	case w.strides[last] == 1 && n > 1 && k > 1:
		t = b.c.OutProd(b.strided(w), b.strided(x.flipped()))
	default:
		t = b.c.MulMat(b.strided(w.flipped()), b.strided(x))
	}
	return result(t, x.Type, shape)
}

// labelled is a value with a label for each axis.
type labelled struct {
	*Value
	labels []int
}

// einsum multiplies from left to right, and sums over a label as soon as nothing later has it.
func (b *Builder) einsum(m plain.Einsum, in operands) *Value {
	y := diagonal(m, in[0], m.Operands[0])
	for i := 1; i < len(in); i++ {
		later := slices.Concat(append([][]int{m.Result}, m.Operands[i+1:]...)...)
		x := diagonal(m, in[i], m.Operands[i])
		y, x = b.keeping(y, slices.Concat(later, x.labels)), b.keeping(x, slices.Concat(later, y.labels))

		shared := labelsIn(y.labels, x.labels, true)
		batch, summed := labelsIn(shared, later, true), labelsIn(shared, later, false)
		rows, columns := labelsIn(y.labels, shared, false), labelsIn(x.labels, shared, false)
		matrices := func(v labelled, down, across []int) *Value {
			shape := append(array.Permuted(m.Sizes, batch), array.Product(array.Permuted(m.Sizes, down)), array.Product(array.Permuted(m.Sizes, across)))
			return b.reshape(v.arranged(slices.Concat(batch, down, across)), shape...)
		}
		labels := slices.Concat(batch, rows, columns)
		y = labelled{b.reshape(b.product(matrices(y, rows, summed), matrices(x, summed, columns)), array.Permuted(m.Sizes, labels)...), labels}
	}
	return b.keeping(y, m.Result).arranged(m.Result)
}

// diagonal gives v one axis, at its full length, for each of its labels.
func diagonal(m plain.Einsum, v *Value, labels []int) labelled {
	var distinct, strides []int
	for axis, label := range labels {
		if !slices.Contains(distinct, label) {
			distinct, strides = append(distinct, label), append(strides, 0)
		}
		if v.Shape[axis] > 1 {
			strides[slices.Index(distinct, label)] += v.strides[axis]
		}
	}
	return labelled{v.view(v.offset, array.Permuted(m.Sizes, distinct), strides), distinct}
}

// labelsIn returns the labels that are, or are not, among others.
func labelsIn(labels, others []int, among bool) []int {
	return slices.DeleteFunc(slices.Clone(labels), func(label int) bool { return slices.Contains(others, label) != among })
}

// arranged returns the axes in the order of labels, which names them all.
func (v labelled) arranged(labels []int) *Value {
	perm := make([]int, len(labels))
	for i, label := range labels {
		perm[i] = slices.Index(v.labels, label)
	}
	return v.transpose(perm...)
}

// keeping sums over all the labels but the wanted ones.
func (b *Builder) keeping(v labelled, wanted []int) labelled {
	kept, summed := labelsIn(v.labels, wanted, true), labelsIn(v.labels, wanted, false)
	if len(summed) == 0 {
		return v
	}
	x := v.arranged(slices.Concat(kept, summed))
	return labelled{b.byRows(x, array.Product(x.Shape[len(kept):]), x.Shape[:len(kept)], b.c.SumRows), kept}
}
