package cuda_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
)

// requireWorks runs a kernel and a cuBLAS routine on b.
func requireWorks(t *testing.T, b *ggml.Backend) {
	t.Helper()
	m := newMaker(t)
	x := m.holding(ggml.TypeF32, []float32{1, 2, 3, 4}, 2, 2)
	y := m.Neg(m.MulMat(x, x))
	require.NoError(t, b.GraphCompute(m.graph(b, y)))
	assertValues(t, []float32{-5, -11, -11, -25}, y)
}

func TestLackOfMemoryAtFirstOpenPasses(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	if !inFreshProcess(t) {
		return
	}
	for _, name := range []string{"cuInit", "cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuMemAlloc_v2"} {
		standIn.Fail(gputest.Call{Name: name, Nth: 1}, gputest.NoMemory)
		_, err := ggml.BackendCUDAInit(0)
		require.ErrorIs(t, err, ggml.ErrNoMemory, name)
		require.True(t, standIn.Repair(), name)
	}
	requireWorks(t, openGPU(t))
}

func TestOldGPUGetsTheOlderToolkit(t *testing.T) {
	gputest.RequireStandIn(t)
	if inFreshProcess(t, "STANDIN_ARCH=61") {
		requireWorks(t, openGPU(t))
		newSuite(t).one("BF16 without tensor cores", coarse, func(m *maker) tensor { return m.MulMat(m.typed(ggml.TypeBF16, 16, 9), m.f32(16, 20)) })
	}
}

func TestDeviceThatCannotStartGivesItsCause(t *testing.T) {
	standIn, device, log := gputest.RequireStandIn(t), openGPU(t).GetDevice(), recordLog(t)
	firstStream := gputest.Call{Name: "cuStreamCreate", Nth: 1}

	standIn.Fail(firstStream, gputest.NoMemory)
	_, err := device.Init("")
	assert.ErrorIs(t, err, ggml.ErrNoMemory)

	standIn.Fail(firstStream, gputest.NoMemory)
	next, err := ggml.BackendInitBest()
	require.NoError(t, err)
	defer next.Free()
	assert.Equal(t, "CUBLAS1", next.Name())
	assert.Regexp(t, "WARN.*CUBLAS0.*out of memory", log.String())
}

func TestFailedSelfCheckIsKeptAndAutoUsesTheCPU(t *testing.T) {
	standIn, cache := gputest.RequireStandIn(t), "XDG_CACHE_HOME="+t.TempDir()
	requireRefused := func(t *testing.T) {
		log := recordLog(t)
		_, err := ggml.BackendCUDAInit(0)
		require.ErrorIs(t, err, ggml.ErrNoDevice)
		assert.ErrorContains(t, err, "kernel rms_norm")
		best, err := ggml.BackendInitBest()
		require.NoError(t, err)
		defer best.Free()
		assert.Equal(t, "CPU", best.Name())
		assert.Regexp(t, "WARN.*kernel rms_norm", log.String())
	}
	t.Run("first start", func(t *testing.T) {
		if inFreshProcess(t, cache) {
			standIn.Disable("rms_norm")
			requireRefused(t)
		}
	})
	t.Run("next start", func(t *testing.T) {
		if inFreshProcess(t, cache) {
			requireRefused(t)
		}
	})
	for name, env := range map[string]string{"new driver": "STANDIN_DRIVER=13010", "switched off": "GGML_CUDA_SELF_CHECK=off"} {
		t.Run(name, func(t *testing.T) {
			if inFreshProcess(t, cache, env) {
				requireWorks(t, openGPU(t))
			}
		})
	}
}

func TestPassedSelfCheckIsKept(t *testing.T) {
	standIn, cache := gputest.RequireStandIn(t), "XDG_CACHE_HOME="+t.TempDir()
	for _, start := range []string{"first", "next"} {
		t.Run(start, func(t *testing.T) {
			if inFreshProcess(t, cache) {
				calls := standIn.Trace(func() { openGPU(t) })
				for _, name := range []string{"nvrtcCompileProgram", "cuLaunchKernel", "cublasSgemm_v2", "cublasSgemv_v2", "cublasSger_v2"} {
					assert.Equal(t, start == "first", slices.ContainsFunc(calls, func(c gputest.Call) bool { return c.Name == name }), name)
				}
			}
		})
	}
}

// Each call of a first start, the self-check included, is made to fail in a process of its own.
func TestFailuresDuringStartUp(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	const listVariable = "GGML_TEST_START_UP_CALLS"
	list := os.Getenv(listVariable)
	if list == "" {
		list = filepath.Join(t.TempDir(), "calls")
	}
	env := []string{listVariable + "=" + list, "GOGC=off"} // a collection frees blocks, which changes the calls
	t.Run("trace", func(t *testing.T) {
		if inFreshProcess(t, env...) {
			text, err := json.Marshal(standIn.Trace(func() { openGPU(t) }))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(list, text, 0o600))
		}
	})
	text, err := os.ReadFile(list)
	require.NoError(t, err)
	var calls []gputest.Call
	require.NoError(t, json.Unmarshal(text, &calls))

	for i, call := range calls {
		if call.Name == setContext && call.Nth > 1 { // which fails as the call after it does
			continue
		}
		t.Run(fmt.Sprint(call.Name, " ", call.Nth), func(t *testing.T) {
			t.Parallel()
			if inFreshProcess(t, env...) {
				failDuringStartUp(t, standIn, call, []gputest.Failure{gputest.Unknown, gputest.NoMemory}[i%2])
			}
		})
	}
}

func failDuringStartUp(t *testing.T, standIn gputest.StandIn, call gputest.Call, how gputest.Failure) {
	log := recordLog(t)
	standIn.Fail(call, how)
	b, first := ggml.BackendCUDAInit(0)
	require.True(t, standIn.Repair(), "the call was not made")
	if b.Free(); first == nil {
		require.Contains(t, log.String(), "WARN", "the failure went unreported")
	}

	t.Run("again", func(t *testing.T) {
		b, err := ggml.BackendCUDAInit(0)
		if err != nil {
			require.ErrorIs(t, err, ggml.ErrNoDevice)
			require.Contains(t, []string{"cuInit", "cuDriverGetVersion"}, call.Name, "only a driver that does not start is given up: %v", err)
			return
		}
		t.Cleanup(b.Free)
		requireWorks(t, b)
	})
	for _, objects := range standIn.Live() {
		keptForGood := objects == "modules: 1" || objects == "references to contexts: 1" || strings.HasPrefix(objects, "kernels: ")
		assert.True(t, keptForGood, "left behind: %s", objects)
	}
}
