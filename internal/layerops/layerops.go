// Package layerops is what package ggml does for this module's layers and does
// not offer its users, for whom an exported name would have to be kept for good.
package layerops

import "github.com/ggml/ggml/internal/ops"

// Handle stands for *ggml.Tensor, *ggml.Context and *ggml.Backend, which a package below ggml cannot name.
type Handle interface{ Err() error }

// Provider is the side of package ggml.
type Provider interface {
	Hide(tensor Handle)
	Apply(context Handle, fn ops.Fn, args ops.Args, tensors []Handle) Handle
	Accelerated(context, backend Handle) bool
}

var provider Provider

// Provide is called by package ggml as it starts.
func Provide(p Provider) { provider = p }

// Hide marks a new result, to which no user will get a handle, as one that a dynamic context
// need not keep, so that a pass may fuse it away. It returns the result. A hidden value
// that is needed later is computed again, so hide none that a gradient rule reads.
func Hide[Tensor Handle](result Tensor) Tensor {
	provider.Hide(result)
	return result
}

// Apply returns the result of any op in the table. A nil operand is one left out.
func Apply[Tensor Handle](context Handle, fn ops.Fn, args ops.Args, operands ...Tensor) Tensor {
	handles := make([]Handle, len(operands))
	for i, t := range operands {
		handles[i] = t
	}
	return provider.Apply(context, fn, args, handles).(Tensor)
}

// Accelerated reports whether the backend, or that of the context if it is dynamic, runs the ops that need the accelerator.
func Accelerated(context, backend Handle) bool { return provider.Accelerated(context, backend) }
