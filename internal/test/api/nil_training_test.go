package api

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/nn"
)

func TestDeadTrainingHandlesNeverPanic(t *testing.T) {
	for _, freed := range []bool{false, true} {
		c, err := ag.New()
		require.NoError(t, err)
		model := nn.DefaultMLP(2, 2, nn.Softmax, 2)
		require.NoError(t, model.Compile(nn.Device("cpu")))
		loader, err := c.DataLoader(c.Tensor([]float32{1, 2}), nil, 1)
		require.NoError(t, err)
		handles := []any{
			c, c.Linear(1, 1, ag.Relu), c.Dropout(0.5), c.Embedding(1, 1), c.BatchNorm(1), c.MultiheadAttention(1, 1),
			c.LayerNorm(1), c.TransformerBlock(1, 1, 1), c.PositionEmbedding(1, 1), c.DepthwiseConv2D(1, 1, 1), c.ConvTranspose1D(1, 1, 1),
			c.Sequential(ag.Func(nil)), loader, &ag.LRScheduler{}, model, nn.Input(nil),
		}
		if freed {
			c.Free()
			model.Free()
		}
		for _, h := range handles {
			kind := reflect.TypeOf(h)
			for _, receiver := range []reflect.Value{reflect.ValueOf(h), reflect.Zero(kind), reflect.New(kind.Elem())} {
				callEveryMethod(t, receiver, reflect.Zero)
			}
		}
		c.Free()
		model.Free()
	}
}
