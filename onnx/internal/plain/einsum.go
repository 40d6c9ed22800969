package plain

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// Einsum multiplies its operands, and sums over the labels that the result lacks.
// Labels are numbered from 0, and an ellipsis has become labels too.
type Einsum struct {
	Operands [][]int // the label of each axis; a repeated one takes a diagonal
	Result   []int
	Sizes    []int // by label; an operand's axis may also be 1, and broadcasts
}

const ellipsis = '*'

func parseEinsum(a *attributes) resolver {
	a.require("equation")
	equation, _ := lookUp[string](a, "equation")
	left, result, explicit := strings.Cut(strings.NewReplacer(" ", "", "...", string(ellipsis)).Replace(equation), "->")
	terms := strings.Split(left, ",")
	if !explicit {
		result = string(ellipsis)
		for letter := 'A'; letter <= 'z'; letter++ {
			if strings.Count(left, string(letter)) == 1 {
				result += string(letter)
			}
		}
	}
	wellFormed := len(terms) == len(a.node.Inputs) && !strings.ContainsRune(equation, ellipsis)
	for _, term := range append(slices.Clip(terms), result) {
		letters := strings.Replace(term, string(ellipsis), "", 1)
		wellFormed = wellFormed && len(letters) <= array.MaxRank &&
			!strings.ContainsFunc(letters, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) })
	}
	for _, r := range result {
		wellFormed = wellFormed && strings.Count(result, string(r)) == 1 && (r == ellipsis || strings.ContainsRune(left, r))
	}
	if !wellFormed {
		failf(proto.ErrFormat, "%q is not an equation for %d operands", equation, len(a.node.Inputs))
	}
	return func(in operands) Meaning { return resolveEinsum(terms, result, in) }
}

func resolveEinsum(terms []string, result string, in operands) Einsum {
	sameType(in[0], in[1:]...)
	var m Einsum
	var names []rune // a letter, or minus an axis's distance from the end of the ellipsis
	labels := func(term string, hidden int) (list []int) {
		for _, letter := range term {
			group := []rune{letter}
			if letter == ellipsis {
				group = nil
				for i := range hidden {
					group = append(group, rune(i-hidden))
				}
			}
			for _, name := range group {
				if !slices.Contains(names, name) {
					names, m.Sizes = append(names, name), append(m.Sizes, 1)
				}
				list = append(list, slices.Index(names, name))
			}
		}
		return list
	}
	widest := 0
	for i, term := range terms {
		hidden := in[i].Rank() - len(term) + 1
		list := labels(term, hidden)
		need(len(list) == in[i].Rank(), "an operand's rank does not match the equation")
		if strings.ContainsRune(term, ellipsis) {
			widest = max(widest, hidden)
		}
		for axis, n := range in[i].Shape() {
			if m.Sizes[list[axis]] == 1 {
				m.Sizes[list[axis]] = n
			}
			need(n == 1 || n == m.Sizes[list[axis]], "two axes of one label differ in length")
		}
		m.Operands = append(m.Operands, list)
	}
	m.Result = labels(result, widest)
	valid(array.Permuted(m.Sizes, m.Result))
	return m
}

// labelled is an array with a label for each axis.
type labelled struct {
	*array.Array
	labels []int
}

// arrange returns x with one axis for each label of the groups, and then each group merged into one.
func (m Einsum) arrange(c *call, x labelled, groups ...[]int) *array.Array {
	labels := slices.Concat(groups...)
	strides := make([]int, len(labels))
	for axis, stride := range array.BroadcastStrides(x.Shape(), x.Rank()) {
		strides[slices.Index(labels, x.labels[axis])] += stride
	}
	y := c.strided(x.Array, 0, array.Permuted(m.Sizes, labels), strides)
	merged := make([]int, len(groups))
	for i, group := range groups {
		merged[i] = array.Product(array.Permuted(m.Sizes, group))
	}
	return y.Reshape(merged...)
}

// run takes in one operand after another, each by a batched product that sums over the labels that nothing later has.
func (m Einsum) run(c *call) results {
	first := wide(c.in[0])
	y := labelled{constant(1, first.Type()), nil}
	for i, labels := range m.Operands {
		x := labelled{wide(c.in[i]), labels}
		later := slices.Concat(m.Result, slices.Concat(m.Operands[i+1:]...))
		var batch, rows, inner, columns []int
		for label := range m.Sizes {
			inY, inX := slices.Contains(y.labels, label), slices.Contains(x.labels, label)
			switch {
			case !inX && !inY:
			case !slices.Contains(later, label):
				inner = append(inner, label)
			case inX && inY:
				batch = append(batch, label)
			case inY:
				rows = append(rows, label)
			default:
				columns = append(columns, label)
			}
		}
		product := c.matMul(m.arrange(c, y, batch, rows, inner), m.arrange(c, x, batch, inner, columns))
		y.labels = slices.Concat(batch, rows, columns)
		y.Array = reshape(product, array.Permuted(m.Sizes, y.labels)...)
	}
	return one(cast(m.arrange(c, y, m.Result), c.in[0].Type()).Reshape(array.Permuted(m.Sizes, m.Result)...))
}
