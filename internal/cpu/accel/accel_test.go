package accel_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

func TestAttach(t *testing.T) {
	require.NoError(t, capi.Load())
	backend, err := capi.CPUDevice().Init("")
	require.NoError(t, err)
	defer backend.Free()

	require.ErrorIs(t, accel.Attach(backend.Pointer(), accel.Best()+1), fault.ErrUnsupported)
	require.ErrorIs(t, accel.Attach(backend.Pointer(), -1), fault.ErrUnsupported)
	require.NoError(t, accel.Attach(backend.Pointer(), accel.Auto))
	require.ErrorIs(t, accel.Attach(backend.Pointer(), accel.Auto), fault.ErrUnsupported, "a second time")
	assert.Equal(t, "CPU", backend.Name())
	assert.True(t, backend.IsCPU())
}

func TestStatus(t *testing.T) {
	require.NoError(t, capi.Load())
	info := accel.Status()
	require.NoError(t, info.Off)
	assert.Equal(t, accel.Best(), info.Level)
	assert.NotEmpty(t, info.FastPaths)
	if info.CBLASOff == nil {
		assert.FileExists(t, info.CBLAS)
	} else {
		assert.Empty(t, info.CBLAS)
	}
}

func TestCBLASIsColumnMajor(t *testing.T) {
	blas, err := accel.CBLAS()
	if err != nil {
		t.Skip(err)
	}
	a := []float32{1, 2, 3, 4, 5, 6} // rows (1 3 5) and (2 4 6)

	c := []float32{1, 1, 1, 1}
	blas.Sgemm(false, true, 2, 2, 3, 2, a, 2, a, 2, 10, c, 2)
	assert.Equal(t, []float32{80, 98, 98, 122}, c)

	y := make([]float32, 3)
	blas.Sgemv(true, 2, 3, 1, a, 2, []float32{1, 10}, 0, y)
	assert.Equal(t, []float32{21, 43, 65}, y)

	updated := slices.Clone(a)
	blas.Sger(2, 3, 1, []float32{1, 2}, []float32{10, 0, 100}, updated, 2)
	assert.Equal(t, []float32{11, 22, 3, 4, 105, 206}, updated)
}
