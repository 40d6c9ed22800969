// Package ops knows what each graph operation accepts and what it gives. It
// works on tensor metadata alone.
package ops

//go:generate go run ../gen/opgen -root ../..

import "github.com/ggml/ggml/internal/capi"

// MaxOperands is the most tensors that an operation takes.
const MaxOperands = capi.MaxOperands

// Ints holds an operation's integer arguments.
type Ints = [10]int

// Floats holds an operation's float arguments.
type Floats = [6]float32

// Bool returns a flag as an integer argument.
func Bool(flag bool) int {
	if flag {
		return 1
	}
	return 0
}

// Args holds an operation's scalar arguments, each kind in the order of the Go
// method's signature. Booleans and enumerations count as integers.
type Args struct {
	Ints   Ints
	Floats Floats
}

// Call is one application of a primitive operation.
type Call struct {
	Fn Fn
	In [MaxOperands]*capi.Desc // nil for an optional operand that is absent
	At [MaxOperands]Place
	Args
}

// Place says where an operand's bytes begin, so that Check can see overlaps.
type Place struct {
	Block  uintptr // equal for operands that view one tensor; 0 if none else does
	Offset int     // bytes from the start of that tensor
}
