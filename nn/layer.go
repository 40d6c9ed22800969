package nn

import "github.com/ggml/ggml/ag"

// A Layer describes one step of a model. It holds no weights: those belong to
// the compiled model. Applying one Layer twice in a model shares its weights.
type Layer struct {
	spec
	misfit string // an option that this kind of layer does not take
}

// spec is a layer's description, as checkpoints store it.
type spec struct {
	Kind       kindName      `json:"kind"`
	Name       string        `json:"name,omitzero"`
	Frozen     bool          `json:"frozen,omitzero"`
	Input      [maxRank]int  `json:"shape,omitzero"`
	Units      int           `json:"units,omitzero"` // or filters, or an embedding's length
	Vocabulary int           `json:"vocabulary,omitzero"`
	Window     [2]int        `json:"window,omitzero"` // height, width
	Strides    [2]int        `json:"strides,omitzero"`
	Same       bool          `json:"same_padding,omitzero"`
	Activation ag.Activation `json:"activation,omitzero"`
	Gate       ag.Activation `json:"recurrent_activation,omitzero"`
	Sequences  bool          `json:"return_sequences,omitzero"`
	Rate       float32       `json:"rate,omitzero"`
	Epsilon    float32       `json:"epsilon,omitzero"`
	Axis       int           `json:"axis,omitzero"`

	Custom    string       `json:"custom,omitzero"` // the user's name for the kind
	Output    [maxRank]int `json:"output,omitzero"` // all 0 for the input's shape
	construct *Constructor
}

func newLayer(s spec, opts []LayerOption) *Layer {
	l := &Layer{spec: s}
	for _, opt := range opts {
		if opt != nil {
			opt.applyToLayer(l)
		}
	}
	return l
}

// Dense is a fully connected layer. On a sequence, it maps each step.
// It takes an [Activation]. It ports ggml_dense and ggml_layer_dense.
func Dense(units int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindDense, Units: units}, opts)
}

// Conv1D slides filters along a sequence. It takes an [Activation], [Stride]
// and [SamePadding]. It ports ggml_layer_conv_1d.
func Conv1D(filters, kernelSize int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindConv1D, Units: filters, Window: [2]int{1, kernelSize}, Strides: [2]int{1, 1}}, opts)
}

// Conv2D slides filters over an image. It takes an [Activation], [Stride] or [Strides], and
// [SamePadding]. It ports ggml_layer_conv_2d.
func Conv2D(filters, kernelHeight, kernelWidth int, opts ...LayerOption) *Layer {
	window := [2]int{kernelHeight, kernelWidth}
	return newLayer(spec{Kind: kindConv2D, Units: filters, Window: window, Strides: [2]int{1, 1}}, opts)
}

// MaxPooling2D keeps the largest value in each window of an image. Windows lie
// side by side unless [Stride] or [Strides] is given. It ports ggml_layer_max_pooling_2d.
func MaxPooling2D(height, width int, opts ...LayerOption) *Layer {
	window := [2]int{height, width}
	return newLayer(spec{Kind: kindMaxPool, Window: window, Strides: window}, opts)
}

// GlobalMaxPooling2D keeps the largest value of each channel. It ports ggml_layer_global_max_pooling_2d.
func GlobalMaxPooling2D(opts ...LayerOption) *Layer { return newLayer(spec{Kind: kindGlobalMax}, opts) }

// GlobalAveragePooling2D keeps the mean of each channel. It ports ggml_layer_global_average_pooling_2d.
func GlobalAveragePooling2D(opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindGlobalAverage}, opts)
}

// Flatten turns a sample into a vector: a sequence step by step, and an image
// channel by channel. It ports ggml_layer_flatten.
func Flatten(opts ...LayerOption) *Layer { return newLayer(spec{Kind: kindFlatten}, opts) }

// BatchNorm standardises each feature or channel over the batch in training,
// and by running averages otherwise or when frozen. It takes [Epsilon] and an [Activation]. It ports
// ggml_batch_norm and ggml_layer_batch_norm, which use an RMS norm instead.
func BatchNorm(opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindBatchNorm, Epsilon: 1e-5}, opts)
}

// Dropout zeroes each value with probability rate in training, with a new mask
// for every batch. It ports ggml_layer_dropout with stochastic = TRUE.
func Dropout(rate float32, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindDropout, Rate: rate}, opts)
}

// Embedding turns a vector of ids, each from 0 to vocabSize-1, into a sequence
// of trainable vectors of length dim. It ports ggml_embedding and ggml_layer_embedding.
func Embedding(vocabSize, dim int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindEmbedding, Vocabulary: vocabSize, Units: dim}, opts)
}

// LSTM is a long short-term memory layer, which gives its last state. It takes
// an [Activation], which is Tanh by default, [RecurrentActivation] and
// [ReturnSequences]. It ports ggml_lstm and ggml_layer_lstm.
func LSTM(units int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindLSTM, Units: units, Activation: ag.Tanh, Gate: ag.Sigmoid}, opts)
}

// GRU is a gated recurrent layer, with the options of [LSTM]. It ports ggml_gru and ggml_layer_gru.
func GRU(units int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindGRU, Units: units, Activation: ag.Tanh, Gate: ag.Sigmoid}, opts)
}
