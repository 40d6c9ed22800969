package driver

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/gputest"
)

func openContext(t *testing.T, index int) Context {
	t.Helper()
	devices, err := Devices()
	gputest.Require(t, err)
	c, err := devices[index].Open()
	require.NoError(t, err)
	return c
}

// owned returns a function that takes the results of a constructor, and releases the object when the test ends.
func owned[T any](t *testing.T, release func(T) error) func(T, error) T {
	return func(object T, err error) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, release(object)) })
		return object
	}
}

func byteAt(pinned uintptr) *byte { return (*byte)(unsafe.Add(nil, pinned)) }

func TestStreamWaitsForAnother(t *testing.T) {
	c := openContext(t, 0)
	first, second := owned(t, Stream.Destroy)(c.NewStream()), owned(t, Stream.Destroy)(c.NewStream())
	onDevice, onHost := owned(t, c.Free)(c.Alloc(1)), owned(t, c.FreePinned)(c.AllocPinned(1))
	filled := owned(t, Event.Destroy)(c.NewEvent())

	require.NoError(t, first.Fill(onDevice, 7, 1))
	require.NoError(t, first.Record(filled))
	require.NoError(t, second.Wait(filled))
	require.NoError(t, second.Copy(onHost, onDevice, 1))
	require.NoError(t, second.Synchronize())
	assert.EqualValues(t, 7, *byteAt(onHost))
}

func TestReleasingBLASSparesACapture(t *testing.T) {
	c := openContext(t, 0)
	s, at := owned(t, Stream.Destroy)(c.NewCaptureStream()), owned(t, c.Free)(c.Alloc(1))
	blas, err := c.NewBLAS(false)
	require.NoError(t, err)

	released := make(chan error, 1)
	owned(t, Graph.Destroy)(s.Capture([][]int{nil}, func(int) error {
		go func() { released <- blas.Destroy() }()
		time.Sleep(20 * time.Millisecond) // gives the release its chance to come in between
		return s.Fill(at, 1, 1)
	}))
	require.NoError(t, <-released)
}
