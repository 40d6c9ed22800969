// Package ag is define-by-run training: write the forward pass as ordinary Go,
// ask for the gradients of the loss, and hand them to an optimizer. It ports
// ggmlR's ag_* functions; package nn builds Keras-like models on it.
//
// # Matrices
//
// Every value is a [ggml.Tensor]. A matrix of r rows and c columns has the
// shape (r, c) and is stored column by column, as in R. Columns are samples,
// and softmax runs down a column. A batch of sequences is (features, positions,
// batch), and one of images (width, height, channels, batch).
//
// # Errors
//
// Ops and layer constructors return no error. A mistake gives a tensor that
// carries the error, later ops pass it on, and it surfaces at
// [Context.Backward], [Context.Item] or any read.
//
// # The tape
//
// A tensor remembers how it was made, so there is no tape to start or clear,
// and a loop frees nothing. [Context.GGML] gives the context beneath, whose ops
// mix freely with these and are differentiated too.
//
// # Saving
//
// [Context.SaveModel] and [Context.LoadModel] keep a model with its running
// statistics and, if asked, all that training needs to go on.
//
// # Concurrency
//
// Separate contexts share nothing. Use one context and its layers from one
// goroutine at a time.
package ag
