package sweep

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/bench/internal/bare"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/ops"
)

func TestEveryOpAndWeightTypeHasCases(t *testing.T) {
	type key struct {
		op, typ string
		large   bool
	}
	have, names := map[key]bool{}, map[string]bool{}
	for _, c := range Cases() {
		have[key{c.Op, "", c.Large}], have[key{c.Op, c.Type.String(), c.Large}] = true, true
		assert.False(t, names[c.Name], "two cases are named %s", c.Name)
		names[c.Name] = true
	}
	for _, large := range []bool{false, true} {
		for fn := range ops.NumFns {
			assert.Equal(t, Timed(fn), have[key{fn.String(), "", large}], fn)
		}
		for _, typ := range types() {
			if name := typ.String(); typ.Quantized() && name != "q8_1" && name != "q8_K" {
				for _, op := range []string{"MulMat", "MulMatID", "GetRows", "Cast", "FlashAttnExt"} {
					assert.True(t, have[key{op, name, large}], "%s of %s", op, name)
				}
			}
		}
	}
}

func TestATrialSaysWhoseKernelRan(t *testing.T) {
	const name = "MulMat q4_K(256,64) f32(256,4)"
	var checks []float64
	for _, c := range Cases() {
		for _, accelerated := range []bool{false, true} {
			if c.Name != name {
				continue
			}
			b, err := bare.NewBackend(accelerated)
			require.NoError(t, err)
			trial, err := c.Prepare(b, accelerated)
			require.NoError(t, err)
			assert.Equal(t, accelerated && accel.Best() > accel.Portable, trial.Own)
			checks = append(checks, trial.Check)
			trial.Free()
		}
	}
	require.Len(t, checks, 2)
	require.InEpsilon(t, checks[0], checks[1], 0.01)
}
