// Package ops knows what each graph operation accepts and what it gives. It
// works on tensor metadata alone.
package ops

import "github.com/ggml/ggml/internal/capi"

// MaxOperands is the most tensors that an operation takes.
const MaxOperands = 5

// Args holds an operation's scalar arguments, each kind in the order of the Go
// method's signature. Booleans and enumerations count as integers.
type Args struct {
	Ints   [10]int
	Floats [6]float32
}

// Call is one application of a primitive operation.
type Call struct {
	Fn Fn
	In [MaxOperands]*capi.Desc // nil for an optional operand that is absent
	Args
}

// Result describes the one graph node that a Call makes.
type Result struct {
	Desc capi.Desc

	// Src gives, for each of ggml's source slots, an index into Call.In, or -1.
	Src [MaxOperands]int8

	// ViewOf is the operand whose memory the result shares, or -1, and Offset
	// is the distance in bytes from the start of that operand.
	ViewOf int8
	Offset int

	// Writes has bit i set if running the node changes operand i.
	Writes uint8

	// IndexOf is the operand whose entries must lie in [0, IndexLimit), or -1.
	IndexOf    int8
	IndexLimit int

	// Bound, if positive, says that the result's entries lie in [0, Bound).
	Bound int
}
