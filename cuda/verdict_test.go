package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/device/gpu"
	"github.com/ggml/ggml/internal/test/gputest"
)

func TestSelfCheckPasses(t *testing.T) {
	gputest.Require(t, register())
	verdict, err := devices[0].selfCheck()
	require.NoError(t, err)
	assert.Equal(t, verdictPassed, string(verdict))
}

// A new kernel needs a probe in the root's backend_cuda.go.
func TestSelfCheckNamesEachBrokenKernel(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	for _, kernel := range append(kernels.Names(), "sgemm", "sgemv", "sger", "batched gemm") {
		b, err := openBackend(0, gpu.Options{})
		require.NoError(t, err)
		standIn.Disable(kernel)
		mismatches, err := gpu.CUDA.SelfCheck(b)
		standIn.Repair()
		assert.Regexp(t, `\b`+kernel+`\b`, fmt.Sprint(mismatches, err))
		standIn.Broken() // a kernel may take what a broken one left for indices
	}
}
