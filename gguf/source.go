package gguf

import (
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ggml/ggml/internal/base/fault"
)

var errClosed = fault.New(fault.ErrFreed, "the GGUF file is not open")

// mapping is a file mapped read-only, or a caller's slice. Only Go code touches
// the bytes, and only inside read: a fault in C could not be recovered from.
type mapping struct {
	mu     sync.RWMutex
	file   *os.File // nil for a caller's slice
	data   []byte
	closed bool
}

func openMapping(path string) (*mapping, error) {
	// Checked before opening, which would block on a named pipe.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, formatError("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	m := &mapping{file: file}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		m.data, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return m, nil
}

// read calls use with the file's bytes, which it must not keep. If the file has
// shrunk, pages past its end fault and the rest of its last page reads as
// zeros; both come back as an error.
func (m *mapping) read(use func(data []byte) error) (err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.closed {
		return errClosed
	}
	if m.file == nil {
		return use(m.data)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		r := recover()
		if _, faulted := r.(interface {
			runtime.Error
			Addr() uintptr
		}); r != nil && !faulted {
			panic(r)
		}
		if info, statErr := m.file.Stat(); r != nil || statErr == nil && info.Size() < int64(len(m.data)) {
			err = formatError("the file was truncated or became unreadable after it was opened")
		}
	}()
	return use(m.data)
}

func (m *mapping) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	if m.file != nil {
		if m.data != nil {
			err = unix.Munmap(m.data)
		}
		err = errors.Join(err, m.file.Close())
	}
	m.file, m.data, m.closed = nil, nil, true
	return err
}
