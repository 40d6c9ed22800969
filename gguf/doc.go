// Package gguf reads and writes GGUF, the model file format of ggml and
// llama.cpp.
//
// [Load] opens a file of version 2 or 3 and checks its whole header, including
// that every tensor lies inside the file. Tensor data stays on disk
// until it is asked for: as float32 values ([File.TensorData]), as
// stored ([File.TensorBytes]), or as tensors of a context ([File.LoadTensor])
// or a backend ([File.LoadBackend]). Everything returned is a copy, which
// outlives the File.
//
// Metadata is typed. [Get] and [GetArray] return a value as the Go type that
// matches its type in the file, and [Metadata.Int] and [Metadata.Float] accept
// any width.
//
// A [Writer] writes version 3.
//
// Shapes are in ggml's order, fastest dimension first.
package gguf

import (
	"errors"
	"fmt"
)

// The kinds of error, for [errors.Is]. A value of another type than the one
// asked for is ggml.ErrType, and a closed File is ggml.ErrFreed.
var (
	// ErrFormat means that a file, or what a Writer was given, breaks the
	// format or one of this package's limits.
	ErrFormat = errors.New("invalid GGUF")
	// ErrNotFound means that there is no key or tensor of that name.
	ErrNotFound = errors.New("not found")
)

// The limits on a file, for reading and writing alike.
const (
	MaxKeys        = 1 << 16 // metadata entries
	MaxKeyLen      = 65535   // bytes in a key; the format's own limit
	MaxTensors     = 1 << 20 // tensors
	MaxNameLen     = 63      // bytes in a tensor's name; ggml's own limit
	MaxArrayLen    = 1 << 26 // elements in one array
	MaxNesting     = 8       // depth of arrays within arrays
	MaxAlignment   = 1 << 24 // value of general.alignment
	MaxHeaderBytes = 1 << 30 // metadata and tensor table together
)

const (
	magic            = "GGUF"
	alignmentKey     = "general.alignment"
	defaultAlignment = 32
	maxDims          = 4
)

func formatError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrFormat, fmt.Sprintf(format, args...))
}

// alignUp rounds n up to a multiple of the power of two alignment.
func alignUp(n, alignment int) int { return (n + alignment - 1) &^ (alignment - 1) }
