// Package onnx runs models in the ONNX format, as PyTorch, Keras and other frameworks export them.
//
// [Load] reads a model, and [Model.Run] takes and returns a [Value] for each of
// its named inputs and outputs. A value is dense, row-major and of any rank, as
// in NumPy, and never changes. A model can be run from many goroutines at once.
//
// Errors wrap [ErrFormat], a context's error, or one of package ggml's: a model
// that needs something missing here gives ggml.ErrUnsupported, and an input that
// does not fit gives ggml.ErrShape or ggml.ErrType.
//
// The manual's page, docs/onnx.md, lists the operators and the limits.
package onnx
