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
	Kind          kindName      `json:"kind"`
	Name          string        `json:"name,omitzero"`
	Frozen        bool          `json:"frozen,omitzero"`
	Input         [maxRank]int  `json:"shape,omitzero"`
	Units         int           `json:"units,omitzero"` // or filters, or an embedding's length
	Vocabulary    int           `json:"vocabulary,omitzero"`
	Window        [2]int        `json:"window,omitzero"` // height, width
	Strides       [2]int        `json:"strides,omitzero"`
	Same          bool          `json:"same_padding,omitzero"`
	Activation    ag.Activation `json:"activation,omitzero"`
	Gate          ag.Activation `json:"recurrent_activation,omitzero"`
	Sequences     bool          `json:"return_sequences,omitzero"`
	Rate          float32       `json:"rate,omitzero"`
	Epsilon       float32       `json:"epsilon,omitzero"`
	Axis          int           `json:"axis,omitzero"`
	Dilation      int           `json:"dilation,omitzero"` // 0 for 1
	Bilinear      bool          `json:"bilinear,omitzero"`
	Heads         int           `json:"heads,omitzero"`
	Causal        bool          `json:"causal,omitzero"`
	PreNorm       bool          `json:"pre_norm,omitzero"`
	AttentionRate float32       `json:"attention_rate,omitzero"`
	Masks         bool          `json:"masks,omitzero"`
	Padding       float32       `json:"padding,omitzero"` // the id or value that Masks looks for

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

// Conv1D slides filters along a sequence. It takes an [Activation], [Stride],
// [Dilation] and [SamePadding]. It ports ggml_layer_conv_1d.
func Conv1D(filters, kernelSize int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindConv1D, Units: filters, Window: [2]int{1, kernelSize}, Strides: [2]int{1, 1}}, opts)
}

// Conv2D slides filters over an image. It takes an [Activation], [Stride] or [Strides],
// [Dilation] and [SamePadding]. It ports ggml_layer_conv_2d.
func Conv2D(filters, kernelHeight, kernelWidth int, opts ...LayerOption) *Layer {
	window := [2]int{kernelHeight, kernelWidth}
	return newLayer(spec{Kind: kindConv2D, Units: filters, Window: window, Strides: [2]int{1, 1}}, opts)
}

// DepthwiseConv1D is [Conv1D] with one filter for each feature, which reads only that feature.
func DepthwiseConv1D(kernelSize int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindDepthwise1D, Window: [2]int{1, kernelSize}, Strides: [2]int{1, 1}}, opts)
}

// DepthwiseConv2D is [Conv2D] with one filter for each channel, which reads only that channel.
func DepthwiseConv2D(kernelHeight, kernelWidth int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindDepthwise2D, Window: [2]int{kernelHeight, kernelWidth}, Strides: [2]int{1, 1}}, opts)
}

// ConvTranspose1D is the transpose of [Conv1D], with its options. A stride lengthens the sequence.
func ConvTranspose1D(filters, kernelSize int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindTransposed1D, Units: filters, Window: [2]int{1, kernelSize}, Strides: [2]int{1, 1}}, opts)
}

// ConvTranspose2D is the transpose of [Conv2D], with its options. A stride enlarges the image.
func ConvTranspose2D(filters, kernelHeight, kernelWidth int, opts ...LayerOption) *Layer {
	window := [2]int{kernelHeight, kernelWidth}
	return newLayer(spec{Kind: kindTransposed2D, Units: filters, Window: window, Strides: [2]int{1, 1}}, opts)
}

// UpSampling1D repeats each step of a sequence factor times.
func UpSampling1D(factor int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindUpSampling1D, Strides: [2]int{1, factor}}, opts)
}

// UpSampling2D makes an image factor times as high and as wide, by repeating its pixels. It takes [Bilinear].
func UpSampling2D(factor int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindUpSampling2D, Strides: [2]int{factor, factor}}, opts)
}

// MaxPooling1D keeps the largest value of each feature in each window of a sequence.
// Windows lie side by side unless [Stride] is given.
func MaxPooling1D(size int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindMaxPool1D, Window: [2]int{1, size}, Strides: [2]int{1, size}}, opts)
}

// AveragePooling1D is [MaxPooling1D] for the mean of each window.
func AveragePooling1D(size int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindAveragePool1D, Window: [2]int{1, size}, Strides: [2]int{1, size}}, opts)
}

// AveragePooling2D is [MaxPooling2D] for the mean of each window.
func AveragePooling2D(height, width int, opts ...LayerOption) *Layer {
	window := [2]int{height, width}
	return newLayer(spec{Kind: kindAveragePool2D, Window: window, Strides: window}, opts)
}

// GlobalMaxPooling1D keeps the largest value of each feature, over the steps that are not padding.
func GlobalMaxPooling1D(opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindGlobalMax1D}, opts)
}

// GlobalAveragePooling1D keeps the mean of each feature, over the steps that are not padding.
func GlobalAveragePooling1D(opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindGlobalAverage1D}, opts)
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

// Reshape gives a sample another shape of as many values, which keep the order that a [Shape]
// lists them in. So for an image it is Keras's Flatten, whereas [Flatten] goes channel by channel.
func Reshape(shape Shape, opts ...LayerOption) *Layer {
	s := spec{Kind: kindReshape}
	if len(shape) <= maxRank && shape.size() > 0 { // or it is left empty, which Compile reports
		copy(s.Output[:], shape)
	}
	return newLayer(s, opts)
}

// LayerNorm standardises the last dimension of each sample. It takes [Epsilon] and an [Activation].
func LayerNorm(opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindLayerNorm, Epsilon: 1e-5}, opts)
}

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
// of trainable vectors of length dim. It takes [PaddingID]. It ports ggml_embedding and ggml_layer_embedding.
func Embedding(vocabSize, dim int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindEmbedding, Vocabulary: vocabSize, Units: dim}, opts)
}

// PositionEmbedding adds a trainable vector to each step of a sequence, so that attention can tell the steps apart.
func PositionEmbedding(opts ...LayerOption) *Layer { return newLayer(spec{Kind: kindPositions}, opts) }

// Masking marks as padding, as [PaddingID] does, the steps of a sequence whose features all have the given value.
func Masking(value float32, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindMasking, Padding: value}, opts)
}

// MultiheadAttention lets each step of a sequence attend to all that are not padding.
// The heads must divide the features. It takes [Causal] and [AttentionDropout].
func MultiheadAttention(heads int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindAttention, Heads: heads}, opts)
}

// TransformerBlock is [ag.TransformerBlock]: [MultiheadAttention], then a perceptron with a hidden layer of the given
// width. It takes that layer's [Activation], which is Relu by default, [Causal], [PreNorm], [Epsilon],
// [AttentionDropout] and [BlockDropout].
func TransformerBlock(heads, hidden int, opts ...LayerOption) *Layer {
	return newLayer(spec{Kind: kindTransformer, Heads: heads, Units: hidden, Activation: ag.Relu, Epsilon: 1e-5}, opts)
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
