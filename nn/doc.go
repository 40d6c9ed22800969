// Package nn builds, trains and saves Keras-like models. It ports ggmlR's
// sequential and functional models, on the layers and optimizers of package ag.
//
// Describe a model with [Sequential], or with [Input], [Node.Apply] and
// [NewModel]. Then call [Model.Compile], [Model.Fit], and [Model.Evaluate] or
// [Model.Predict]. Describing a model cannot fail: a mistake is reported by
// Compile, which names the layer.
//
// [Custom], [CustomLoss] and [CustomMetric] add parts of your own, written with
// package ag. [Model.FitBatches] trains on data that does not fit in memory.
//
// # Shapes and data
//
// A [Shape] describes one sample, in Keras's order, and a sample's values are
// listed with the last dimension varying fastest. An image is height, width,
// channels; a sequence is steps, features. [Data] holds one sample after
// another, so samples are the rows of a gonum matrix.
//
// # Concurrency
//
// Predict and Evaluate may run on one model from many goroutines. Any other
// method needs the model to itself, though the callbacks of Fit may use it.
package nn
