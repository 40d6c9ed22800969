// Package layerops is what package ggml does for this module's layers and does
// not offer its users, for whom an exported name would have to be kept for good.
package layerops

import (
	"context"

	"github.com/ggml/ggml/internal/ops"
)

// Handle stands for *ggml.Tensor, *ggml.Context and *ggml.Backend, which a package below ggml cannot name.
type Handle interface{ Err() error }

// Provider is the side of package ggml.
type Provider interface {
	Hide(tensor Handle)
	Apply(context Handle, fn ops.Fn, args ops.Args, tensors []Handle) Handle
	UntrackedCopy(tensor Handle) Handle
	Eval(ctx context.Context, c Handle, tensors []Handle) error
	AwaitTurn(ctx context.Context, c Handle) error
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
	return provider.Apply(context, fn, args, handles(operands)).(Tensor)
}

// UntrackedCopy is Cont of Detach in a dynamic context, but computes nothing yet, however long the chain behind t.
func UntrackedCopy[Tensor Handle](t Tensor) Tensor { return provider.UntrackedCopy(t).(Tensor) }

// Eval is the Eval of the dynamic context c until ctx is done, as a backend's GraphComputeContext is its GraphCompute.
func Eval[Tensor Handle](ctx context.Context, c Handle, tensors ...Tensor) error {
	return provider.Eval(ctx, c, handles(tensors))
}

// AwaitTurn waits until the backend of the dynamic context c is free, or ctx is done. It comes before work that cannot stop halfway.
func AwaitTurn(ctx context.Context, c Handle) error { return provider.AwaitTurn(ctx, c) }

func handles[Tensor Handle](tensors []Tensor) []Handle {
	all := make([]Handle, len(tensors))
	for i, t := range tensors {
		all[i] = t
	}
	return all
}

// Accelerated reports whether the backend, or that of the context if it is dynamic, runs the ops that need the accelerator.
func Accelerated(context, backend Handle) bool { return provider.Accelerated(context, backend) }
