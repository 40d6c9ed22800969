package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// squares is the graph y = x*x, with a spare tensor, in a buffer of one device.
type squares struct {
	*testing.T
	ctx         *ggml.Context
	backend     *ggml.Backend
	buffer      *ggml.Buffer
	x, y, spare *ggml.Tensor
	graph       *ggml.Graph
}

func newSquares(t *testing.T, device *ggml.Device) squares {
	s := squares{T: t}
	var err error
	s.backend, err = device.Init("")
	require.NoError(t, err)
	t.Cleanup(s.backend.Free)
	s.ctx, err = ggml.Init(1<<20, ggml.NoAlloc())
	require.NoError(t, err)
	t.Cleanup(s.ctx.Free)
	s.x, s.spare = s.ctx.NewTensor2D(ggml.TypeF32, 3, 2), s.ctx.NewTensor1D(ggml.TypeF32, 6)
	s.y = s.ctx.Mul(s.x, s.x)
	s.graph, err = s.ctx.BuildForwardExpand(s.y)
	require.NoError(t, err)
	s.buffer, err = s.ctx.BackendAllocCtxTensors(s.backend)
	require.NoError(t, err)
	t.Cleanup(s.buffer.Free)
	require.NoError(t, s.x.SetF32([]float32{1, 2, 3, 4, 5, 6}))
	return s
}

func cpuSquares(t *testing.T) squares {
	cpu, err := ggml.BackendDevByType(ggml.DeviceTypeCPU)
	require.NoError(t, err)
	return newSquares(t, cpu)
}

// onEachDevice runs a subtest for the CPU and for each GPU of this machine.
func onEachDevice(t *testing.T, test func(s squares)) {
	for i := range ggml.BackendDevCount() {
		device, err := ggml.BackendDevGet(i)
		require.NoError(t, err)
		if device.Type() != ggml.DeviceTypeAccel {
			t.Run(device.Name(), func(t *testing.T) { test(newSquares(t, device)) })
		}
	}
}

func (s squares) holds(x *ggml.Tensor, want ...float32) {
	s.Helper()
	got, err := x.GetF32()
	require.NoError(s, err)
	assert.Equal(s, want, got)
}

func TestQueuedTransfersKeepTheirOrder(t *testing.T) {
	onEachDevice(t, func(s squares) {
		b, input := s.backend, []float32{6, 5, 4, 3, 2, 1}
		require.NoError(s, b.TensorSetAsync(s.x, input, 0))
		clear(input)
		require.NoError(s, b.GraphComputeAsync(s.graph))
		require.NoError(s, b.TensorCopyAsync(b, s.y, s.spare))
		require.NoError(s, b.TensorSetAsync(s.x, []float32{-1}, 4))
		require.NoError(s, b.GraphComputeAsync(s.graph))

		got := make([]float32, 2)
		require.NoError(s, b.TensorGetAsync(s.y, got, 4))
		assert.Equal(s, []float32{1, 16}, got)
		s.holds(s.spare, 36, 25, 16, 9, 4, 1)
		raw, err := b.TensorGetAndSync(s.y, 20, 4)
		require.NoError(s, err)
		assert.Equal(s, []byte{0, 0, 0x80, 0x3f}, raw)

		_, err = b.TensorGetAndSync(s.y, 20, 8)
		assert.ErrorIs(s, err, ggml.ErrIndex)
		_, err = b.TensorGetAndSync(s.y, 0, -1)
		assert.ErrorIs(s, err, ggml.ErrShape)
		b.Free()
		assert.ErrorIs(s, b.TensorSetAsync(s.x, input, 0), ggml.ErrFreed)
		assert.ErrorIs(s, b.TensorCopyAsync(b, s.y, s.spare), ggml.ErrFreed)
	})
}

func TestCopyGoesInLogicalOrder(t *testing.T) {
	onEachDevice(t, func(s squares) {
		host := cpuSquares(s.T)
		require.NoError(s, host.spare.Copy(s.x))
		s.holds(host.spare, 1, 2, 3, 4, 5, 6)
		require.NoError(s, s.spare.Copy(host.ctx.Transpose(host.x)))
		s.holds(s.spare, 1, 4, 2, 5, 3, 6)
		require.NoError(s, s.backend.TensorCopyAsync(host.backend, s.spare, host.x))
		s.holds(host.x, 1, 4, 2, 5, 3, 6)
		require.NoError(s, s.ctx.View1D(s.x, 4, 8).Copy(s.ctx.View1D(s.x, 4, 0)))
		s.holds(s.x, 1, 2, 1, 2, 3, 4)

		assert.ErrorIs(s, s.spare.Copy(s.y), ggml.ErrNotComputed)
		assert.ErrorIs(s, s.spare.Copy(s.ctx.View1D(s.x, 4, 0)), ggml.ErrShape)
		assert.ErrorIs(s, s.spare.Copy(s.ctx.NewTensor1D(ggml.TypeI32, 6)), ggml.ErrType)
		assert.ErrorIs(s, s.spare.Copy(s.ctx.NewTensor1D(ggml.TypeF32, 6)), ggml.ErrNoMemory)
		assert.ErrorIs(s, s.spare.Copy(nil), ggml.ErrFreed)
	})
}

func TestEventsOrderTwoBackends(t *testing.T) {
	onEachDevice(t, func(s squares) {
		device := s.backend.GetDevice()
		props, err := device.GetProps()
		require.NoError(s, err)
		event, err := device.EventNew()
		if !props.Caps.Events {
			assert.ErrorIs(s, err, ggml.ErrUnsupported)
			assert.ErrorIs(s, event.Record(s.backend), ggml.ErrFreed)
			return
		}
		require.NoError(s, err)
		other := newSquares(s.T, device)
		require.NoError(s, event.Synchronize(), "nothing is recorded yet")
		require.NoError(s, other.backend.EventWait(event))

		require.NoError(s, s.backend.GraphComputeAsync(s.graph))
		require.NoError(s, event.Record(s.backend))
		require.NoError(s, other.backend.EventWait(event))
		require.NoError(s, other.backend.TensorCopyAsync(other.backend, s.y, other.spare))
		require.NoError(s, event.Synchronize())
		s.holds(other.spare, 1, 4, 9, 16, 25, 36)

		assert.ErrorIs(s, event.Record(cpuSquares(s.T).backend), ggml.ErrUnsupported)
		s.backend.Free()
		require.NoError(s, event.Synchronize())
		event.Free()
		event.Free()
		assert.ErrorIs(s, other.backend.EventWait(event), ggml.ErrFreed)
	})
}

func TestPlanSeesNewInputsAndItsOwnEnd(t *testing.T) {
	onEachDevice(t, func(s squares) {
		plan, err := s.backend.GraphPlanCreate(s.graph)
		require.NoError(s, err)
		require.NoError(s, s.backend.GraphPlanCompute(plan))
		require.NoError(s, s.x.SetF32Scalar(3))
		require.NoError(s, s.backend.GraphPlanCompute(plan))
		s.holds(s.y, 9, 9, 9, 9, 9, 9)

		assert.ErrorIs(s, cpuSquares(s.T).backend.GraphPlanCompute(plan), ggml.ErrUnsupported)
		s.buffer.Free()
		assert.ErrorIs(s, s.backend.GraphPlanCompute(plan), ggml.ErrFreed)
		plan.Free()
		assert.ErrorContains(s, s.backend.GraphPlanCompute(plan), "the plan was freed")
	})
}

func TestElementAccessFollowsStrides(t *testing.T) {
	onEachDevice(t, func(s squares) {
		transposed := s.ctx.Transpose(s.x)
		got, err := transposed.GetF32Nd(1, 2, 0, 0)
		require.NoError(s, err)
		assert.InDelta(s, 6, got, 0)
		require.NoError(s, transposed.SetF32Nd(1, 0, 0, 0, -4))
		s.holds(s.x, 1, 2, 3, -4, 5, 6)

		for _, i := range [][4]int{{3, 0, 0, 0}, {-1, 1, 0, 0}, {0, 2, 0, 0}, {0, 0, 0, 1}} {
			assert.ErrorIs(s, s.x.SetF32Nd(i[0], i[1], i[2], i[3], 0), ggml.ErrIndex, i)
		}
		_, err = s.x.GetI32Nd(0, 0, 0, 0)
		assert.ErrorIs(s, err, ggml.ErrType)
		_, err = s.y.GetF32Nd(0, 0, 0, 0)
		assert.ErrorIs(s, err, ggml.ErrNotComputed)

		sums, err := s.x.CPUAdd(transposed)
		require.NoError(s, err)
		assert.Equal(s, []float32{2, -2, 5, 1, 8, 12}, sums)
		_, err = s.x.CPUMul(s.ctx.View1D(s.x, 2, 0))
		assert.ErrorIs(s, err, ggml.ErrShape)
	})
}

func TestMultiBufferActsOnItsParts(t *testing.T) {
	onEachDevice(t, func(s squares) {
		other := cpuSquares(s.T)
		multi, err := ggml.BackendMultiBufferAllocBuffer([]*ggml.Buffer{s.buffer, other.buffer, s.buffer})
		require.NoError(s, err)
		assert.True(s, multi.IsMultiBuffer())
		assert.False(s, s.buffer.IsMultiBuffer())
		assert.Equal(s, s.buffer.GetSize()+other.buffer.GetSize(), multi.GetSize())
		assert.Equal(s, s.buffer.IsHost(), multi.IsHost())
		assert.True(s, other.buffer.IsHost())
		assert.True(s, s.backend.GetDevice().SupportsBuft(s.buffer))

		require.NoError(s, multi.SetUsage(ggml.BufferUsageWeights))
		assert.Equal(s, ggml.BufferUsageWeights, other.buffer.GetUsage())
		assert.Equal(s, ggml.BufferUsageWeights, multi.GetUsage())
		assert.ErrorIs(s, multi.SetUsage(3), ggml.ErrUnsupported)
		require.NoError(s, multi.Reset())
		s.holds(s.x, 1, 2, 3, 4, 5, 6)
		require.NoError(s, multi.Clear(0))
		s.holds(s.x, 0, 0, 0, 0, 0, 0)
		s.holds(other.x, 0, 0, 0, 0, 0, 0)

		other.buffer.Free()
		assert.ErrorIs(s, multi.Clear(0), ggml.ErrFreed)
		multi.Free()
		assert.ErrorIs(s, s.x.SetZero(), ggml.ErrFreed)
	})
}

func TestClearingABufferRenewsTheIndexCheck(t *testing.T) {
	onEachDevice(t, func(s squares) {
		rows := s.ctx.NewTensor1D(ggml.TypeI32, 1)
		graph, err := s.ctx.BuildForwardExpand(s.ctx.GetRows(s.x, rows))
		require.NoError(s, err)
		buffer, err := s.ctx.BackendAllocCtxTensors(s.backend)
		require.NoError(s, err)
		defer buffer.Free()
		require.NoError(s, rows.SetI32Nd(0, 0, 0, 0, 1))
		require.NoError(s, s.backend.GraphCompute(graph))
		require.NoError(s, buffer.Clear(0x7f))
		assert.ErrorIs(s, s.backend.GraphCompute(graph), ggml.ErrIndex)
	})
}
