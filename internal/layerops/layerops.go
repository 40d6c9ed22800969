// Package layerops is what package ggml does for this module's layers and does
// not offer its users, for whom an exported name would have to be kept for good.
package layerops

// Tensor is *ggml.Tensor, which a package below ggml cannot name.
type Tensor interface{ Err() error }

// Provider is the side of package ggml.
type Provider interface {
	Hide(t Tensor)
}

var provider Provider

// Provide is called by package ggml as it starts.
func Provide(p Provider) { provider = p }

// Hide marks t, a new result to which no user will get a handle, as one that a dynamic
// context need not keep, so that a pass may fuse it away. It returns t. A hidden value
// that is needed later is computed again, so hide none that a gradient rule reads.
func Hide[T Tensor](t T) T {
	provider.Hide(t)
	return t
}
