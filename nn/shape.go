package nn

import (
	"fmt"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// A Shape is the size of one sample: {features}, {steps, features} for a
// sequence, or {height, width, channels} for an image.
type Shape []int

const (
	rankVector   = 1
	rankSequence = 2
	rankImage    = 3
	maxRank      = rankImage

	// maxValues bounds the values of one sample at any layer, and the weights of a model.
	maxValues = 1 << 31
	// maxInput bounds the values of one input sample.
	maxInput = 1 << 26
)

// String writes a shape as "(28, 28, 1)".
func (s Shape) String() string {
	return "(" + strings.ReplaceAll(strings.Trim(fmt.Sprint([]int(s)), "[]"), " ", ", ") + ")"
}

// size returns the product of the dimensions. It is 0 if one is not positive, and stops growing above maxValues.
func (s Shape) size() int {
	n := 1
	for _, length := range s {
		n = min(n*min(max(length, 0), maxValues+1), maxValues+1)
	}
	return n
}

func (s Shape) last() int { return s[len(s)-1] }

// withLast returns a copy of s that ends in n.
func (s Shape) withLast(n int) Shape { return append(append(Shape{}, s[:len(s)-1]...), n) }

// axis returns the tensor dimension that holds dimension i of a sample.
// Vectors and sequences are stored as users give them. Images are stored a
// channel at a time, as (width, height, channels, batch), which convolutions need.
func (s Shape) axis(i int) int {
	if len(s) == rankImage {
		return [rankImage]int{1, 0, 2}[i]
	}
	return len(s) - 1 - i
}

// trimmed returns a shape that a spec stores with zeros after it.
func trimmed(stored [maxRank]int) Shape {
	shape := Shape(stored[:])
	for len(shape) > 0 && shape.last() == 0 {
		shape = shape[:len(shape)-1]
	}
	return shape
}

// dims returns the dimensions of the tensor that holds a batch of samples of shape s.
func (s Shape) dims(batch int) [4]int {
	ne := [4]int{1, 1, 1, 1}
	for i, length := range s {
		ne[s.axis(i)] = length
	}
	ne[len(s)] = batch
	return ne
}

// reshape views x as a batch of samples of shape s, without moving any value.
func (s Shape) reshape(c *ag.Context, x *ggml.Tensor) *ggml.Tensor {
	ne := s.dims(x.Nelements() / s.size())
	return c.GGML().Reshape4D(x, ne[0], ne[1], ne[2], ne[3])
}

// fromColumns turns a matrix with a column for each run of the last dimension,
// which is the order of users' data, into a batch.
func (s Shape) fromColumns(c *ag.Context, x *ggml.Tensor) *ggml.Tensor {
	if len(s) == rankImage && s.last() > 1 {
		x = c.Transpose(c.GGML().Reshape3D(x, s.last(), s[0]*s[1], x.Nelements()/s.size()))
	}
	return s.reshape(c, x)
}

// toColumns undoes fromColumns.
func (s Shape) toColumns(c *ag.Context, x *ggml.Tensor) *ggml.Tensor {
	if len(s) == rankImage && s.last() > 1 {
		x = c.Transpose(c.GGML().Reshape3D(x, s[0]*s[1], s.last(), x.Nelements()/s.size()))
	}
	return c.Reshape(x, s.last(), -1)
}
