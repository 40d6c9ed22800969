package conformance

import (
	"fmt"
	"strings"
	"sync"

	"github.com/ggml/ggml"
)

func init() {
	for _, t := range types() {
		register(map[string]handler{
			fmt.Sprintf("quantize_%s", t): quantizer(t, direct(func(src []float32, nRows, nPerRow int, imatrix []float32) ([]byte, error) {
				// ggmlR reads one row's worth of a longer importance matrix.
				return t.Quantize(src, nRows, nPerRow, imatrix[:min(len(imatrix), max(nPerRow, 0))])
			})),
			fmt.Sprintf("quantize_row_%s_ref", t): quantizer(t, direct(t.QuantizeRowRef)),
			fmt.Sprintf("dequantize_row_%s", t):   direct(t.DequantizeRow),
		})
	}
	// Freeing the IQ tables changes no result, and ggml 0.12 takes many seconds
	// to build one again, so only the first such call of a run is made.
	free := sync.OnceFunc(ggml.QuantizeFree)
	freeTables := direct(func(int) { free() })
	register(map[string]handler{
		"ggml_quantize_chunk": func(c *call) (any, error) {
			return quantizer(arg[ggml.Type](c, "type"), direct(ggml.QuantizeChunk))(c)
		},
		"ggml_quantize_requires_imatrix": direct(ggml.QuantizeRequiresImatrix),
		"ggml_quantize_init":             direct(ggml.QuantizeInit),
		"ggml_quantize_free":             direct(free),
		"iq2xs_init_impl":                direct(ggml.QuantizeInit),
		"iq2xs_free_impl":                freeTables,
		"iq3xs_free_impl":                freeTables,
		"iq3xs_init_impl": direct(func(gridSize int) error {
			t, ok := map[int]ggml.Type{256: ggml.TypeIQ3_XXS, 512: ggml.TypeIQ3_S}[gridSize]
			if !ok {
				return ggml.ErrType
			}
			return ggml.QuantizeInit(t)
		}),
		"ggml_quant_block_info": direct(func(t ggml.Type) object {
			info := ggml.QuantBlockInfo(t)
			return object{
				{"type_name", info.TypeName}, {"type_size", info.TypeSize},
				{"block_size", info.BlockSize}, {"is_quantized", info.IsQuantized},
			}
		}),
	})
}

// quantizer compares h's bytes exactly. The K and IQ formats are searched for
// in floating point, so where their bytes differ it compares what they decode to.
func quantizer(t ggml.Type, h handler) handler {
	return func(c *call) (any, error) {
		got, err := h(c)
		if err != nil || !strings.HasSuffix(t.String(), "_K") && !strings.HasPrefix(t.String(), "iq") {
			return got, err
		}
		return matcher(func(want any) error {
			differ := c.match(got, want)
			gotBytes, wantBytes := got.([]byte), as[[]byte](c.replay, want)
			if differ == nil || len(gotBytes) != len(wantBytes) {
				return differ
			}
			n := len(gotBytes) / t.Size() * t.BlckSize()
			gotValues, gotErr := t.DequantizeRow(gotBytes, n)
			wantValues, wantErr := t.DequantizeRow(wantBytes, n)
			if gotErr != nil || wantErr != nil {
				return differ
			}
			for i, w := range wantValues {
				if !near(float64(gotValues[i]), float64(w), c.tolerance) {
					return fmt.Errorf("value %d decodes to %g, want %g", i, gotValues[i], w)
				}
			}
			return nil
		}), nil
	}
}
