// Package ggml binds ggml, the tensor library under llama.cpp, and adds
// automatic differentiation, trainable sparse matrices, faster CPU kernels and a
// CUDA backend. It mirrors the R package ggmlR: drop "ggml_" from a name and
// make the first handle the receiver, so ggml_mul_mat(ctx, a, b) is c.MulMat(a, b).
//
// # Two ways to compute
//
// A static [Context] records ops. [Context.BuildForwardExpand] turns them into a
// [Graph], which a [Backend] or a [Sched] runs as often as needed. Tensors get
// their memory from the context's pool, or, with [NoAlloc], from a [Buffer] or a
// [Gallocr].
//
// A [Dynamic] context behaves as if each op ran when it was called. It needs no
// graphs and no freeing inside a loop, and [Tensor.Backward] differentiates it.
//
// # Dimension order
//
// Shapes are in ggml's order, fastest dimension first. A tensor of shape (p,q)
// has the bytes of a column-major p×q matrix, as in R and cuBLAS, and of a
// row-major q×p matrix, as in gonum. Data access goes in this logical order
// whatever the strides. Every index counts from 0.
//
// # Errors
//
// No input makes this package panic or abort. An op never returns nil: on bad
// input it returns a tensor that carries the error, later ops pass that on, and
// it surfaces at [Tensor.Err], at BuildForwardExpand or when data is read. So a
// chain of ops needs one check. Errors are of type [*Error], and wrap a kind
// such as [ErrShape].
//
// # Ownership
//
// A context owns its tensors and graphs. Free is safe twice and on nil, and
// whatever depended on the freed thing then returns [ErrFreed]. Memory that an
// allocator has reused gives [ErrStale], never old bytes. The garbage collector
// frees a forgotten handle in the end, but it cannot see how much memory that holds.
//
// Views and the results of ops named Inplace share the memory of their operand.
//
// # Concurrency
//
// Every handle is safe from any goroutine. Calls on one context or one backend
// take turns. Graphs of different contexts that only read the same weights run
// in parallel, and Free waits for the work that uses what it frees.
package ggml
