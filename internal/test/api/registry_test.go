package api

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/ggml/ggml"
)

func TestRegistryListsEveryDevice(t *testing.T) {
	require.NoError(t, ggml.BackendLoadAll())
	devices := 0
	for i := range ggml.BackendRegCount() {
		reg, err := ggml.BackendRegGet(i)
		require.NoError(t, err)
		named, err := ggml.BackendRegByName(strings.ToLower(reg.Name()))
		require.NoError(t, err)
		assert.Same(t, reg, named)
		for j := range reg.DevCount() {
			device, err := reg.DevGet(j)
			require.NoError(t, err)
			props, err := device.GetProps()
			require.NoError(t, err)
			byName, err := ggml.BackendDevByName(props.Name)
			require.NoError(t, err)
			assert.Same(t, device, byName)
			assert.LessOrEqual(t, props.MemoryFree, props.MemoryTotal)
			devices++
		}
		_, err = reg.DevGet(reg.DevCount())
		assert.ErrorIs(t, err, ggml.ErrIndex)
	}
	assert.Equal(t, ggml.BackendDevCount(), devices)

	_, err := ggml.BackendRegGet(-1)
	assert.ErrorIs(t, err, ggml.ErrIndex)
	_, err = ggml.BackendRegByName("none")
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
	_, err = ggml.BackendLoad(filepath.Join(t.TempDir(), "missing.so"))
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
	_, err = ggml.BackendLoad(ggml.LibraryPath())
	assert.ErrorIs(t, err, ggml.ErrNoDevice, "a library, but no backend")
}

func TestUnloadLeavesOpenHandlesWorking(t *testing.T) {
	for i := ggml.BackendRegCount() - 1; i >= 0; i-- {
		reg, err := ggml.BackendRegGet(i)
		require.NoError(t, err)
		if reg.Name() == "CPU" {
			assert.ErrorIs(t, reg.Unload(), ggml.ErrUnsupported)
			continue
		}
		device, err := reg.DevGet(0)
		if err != nil {
			continue
		}
		backend, err := device.Init("")
		require.NoError(t, err)

		require.NoError(t, reg.Unload())
		_, err = ggml.BackendDevByName(device.Name())
		assert.ErrorIs(t, err, ggml.ErrNoDevice)
		assert.NoError(t, backend.Synchronize())
		backend.Free()

		require.NoError(t, device.Register())
		require.NoError(t, reg.Register())
		again, err := ggml.BackendDevByName(device.Name())
		require.NoError(t, err)
		assert.Same(t, device, again)
	}
}

func TestDevicesSayWhichOpsTheyRun(t *testing.T) {
	s := cpuSquares(t)
	big := s.ctx.NewTensor2D(ggml.TypeF32, 256, 256)
	product := s.ctx.MulMat(big, big)
	host := s.backend.GetDevice()
	for _, x := range []*ggml.Tensor{s.x, s.y, product, s.ctx.Cast(s.x, ggml.TypeF16), s.ctx.Transpose(s.x)} {
		assert.True(t, host.SupportsOp(x), x)
		assert.False(t, host.OffloadOp(x), x)
	}
	assert.False(t, host.SupportsOp(s.ctx.Add(s.x, big)), "the op failed")

	blas, err := ggml.BackendDevByName("BLAS")
	if err != nil {
		t.Skip("this ggml has no BLAS device to say no")
	}
	assert.True(t, blas.SupportsOp(product))
	assert.False(t, blas.SupportsOp(s.y))
}

func TestVulkanCallsAgreeOnTheDevices(t *testing.T) {
	n := ggml.VulkanDeviceCount()
	assert.Equal(t, n > 0, ggml.VulkanAvailable())
	var status strings.Builder
	require.NoError(t, ggml.VulkanStatus(&status))
	assert.Equal(t, n+1, strings.Count(status.String(), "\n"))
	assert.False(t, cpuSquares(t).backend.VulkanIsBackend())

	for i, device := range ggml.VulkanListDevices() {
		backend, err := ggml.VulkanInit(i)
		require.NoError(t, err)
		assert.True(t, backend.VulkanIsBackend())
		assert.Same(t, device, backend.GetDevice())
		backend.Free()
		description, err := ggml.VulkanDeviceDescription(i)
		require.NoError(t, err)
		assert.Contains(t, status.String(), description)
	}

	_, err := ggml.VulkanInit(n)
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
	_, err = ggml.VulkanDeviceDescription(n)
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
	_, _, err = ggml.VulkanDeviceMemory(-1)
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
	_, err = ggml.VulkanDeviceCaps(n)
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
}

func TestCPUFeaturesAreOnesThatTheProcessorHas(t *testing.T) {
	f := ggml.CPUFeatures()
	assert.True(t, !f.AVX2 || cpu.X86.HasAVX2)
	assert.True(t, !f.AVX512 || cpu.X86.HasAVX512F)
	assert.True(t, !f.SVE || cpu.ARM64.HasSVE)
	assert.Equal(t, "AVX2 AVX512_VNNI", ggml.CPUFeatureSet{AVX2: true, AVX512VNNI: true}.String())
	assert.Equal(t, "none", ggml.CPUFeatureSet{}.String())
}
