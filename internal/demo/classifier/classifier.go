// Package classifier holds the models that "ggml train" trains and the benchmarks time.
package classifier

import (
	"fmt"

	"github.com/ggml/ggml/nn"
)

// The kinds of model.
const (
	MLP = "mlp"
	CNN = "cnn"
)

// New returns an uncompiled classifier for grey images.
func New(kind string, width, height, classes int) (*nn.Model, error) {
	image := nn.Shape{height, width, 1}
	switch kind {
	case MLP:
		return nn.Sequential(image, nn.Flatten(), nn.Dense(512, nn.Relu), nn.Dense(classes, nn.Softmax)), nil
	case CNN:
		return nn.Sequential(image,
			nn.Conv2D(32, 3, 3, nn.SamePadding(), nn.Relu), nn.MaxPooling2D(2, 2),
			nn.Conv2D(64, 3, 3, nn.SamePadding(), nn.Relu), nn.MaxPooling2D(2, 2),
			nn.Flatten(), nn.Dense(128, nn.Relu), nn.Dense(classes, nn.Softmax)), nil
	}
	return nil, fmt.Errorf("there is no model %q: choose %s or %s", kind, MLP, CNN)
}
