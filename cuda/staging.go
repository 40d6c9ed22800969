package cuda

import (
	"errors"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
)

// The host can be this far ahead of the device with its uploads before it has to wait.
const (
	stagingParts     = 8
	stagingPartBytes = 4 << 20
)

// staging is the ring of pinned memory that a stream's uploads pass through.
// Given pageable memory, the driver may wait for all the work on the stream.
type staging struct {
	context driver.Context
	stream  driver.Stream

	base       uintptr        // 0 until the first upload
	left       []driver.Event // for each part, where the stream was when it last filled up
	part, used int
}

// upload queues a copy of data, which the caller may change as soon as this returns.
func (s *staging) upload(to uintptr, data []byte) error {
	if err := s.open(); err != nil {
		return err
	}
	for len(data) > 0 {
		if s.used == stagingPartBytes {
			if err := s.nextPart(); err != nil {
				return err
			}
		}
		room := unsafe.Add(nil, s.base+uintptr(s.part*stagingPartBytes+s.used))
		n := copy(unsafe.Slice((*byte)(room), stagingPartBytes-s.used), data)
		if err := s.stream.Upload(to, room, n); err != nil {
			return err
		}
		const alignment = 256
		s.used += (n + alignment - 1) / alignment * alignment
		to, data = to+uintptr(n), data[n:]
	}
	return nil
}

func (s *staging) open() (err error) {
	for len(s.left) < stagingParts {
		event, err := s.context.NewEvent()
		if err != nil {
			return err
		}
		s.left = append(s.left, event)
	}
	if s.base == 0 {
		s.base, err = s.context.AllocPinned(stagingParts * stagingPartBytes)
	}
	return err
}

// nextPart moves on, once the device has read what the next part last held.
func (s *staging) nextPart() error {
	if err := s.stream.Record(s.left[s.part]); err != nil {
		return err
	}
	next := (s.part + 1) % stagingParts
	passed, err := s.left[next].Passed()
	if err == nil && !passed {
		err = s.left[next].Synchronize()
	}
	if err == nil {
		s.part, s.used = next, 0
	}
	return err
}

func (s *staging) close() (err error) {
	for _, event := range s.left {
		err = errors.Join(err, event.Destroy())
	}
	if s.base != 0 {
		err = errors.Join(err, s.context.FreePinned(s.base))
	}
	return err
}
