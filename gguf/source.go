package gguf

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
)

var errClosed = fault.New(fault.ErrFreed, "the GGUF file is not open")

// A source is the bytes of one file, on disk or in a caller's slice. A file is
// read and not mapped: mapped pages would count against the process beside
// their copies, and would fault if the file shrank.
type source struct {
	size int

	mu     sync.RWMutex
	bytes  io.ReaderAt // nil once closed
	file   *os.File    // nil for a caller's slice
	opened fs.FileInfo
}

func sliceSource(data []byte) *source { return &source{size: len(data), bytes: bytes.NewReader(data)} }

func openSource(path string) (*source, error) {
	// Checked before opening, which would block on a named pipe.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, formatError("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &source{size: int(info.Size()), bytes: file, file: file, opened: info}, nil
}

// read fills dst from the given position, with bytes that the file had when it was opened.
func (s *source) read(dst []byte, position int) (err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.bytes == nil {
		return errClosed
	}
	if len(dst) > 0 {
		_, err = s.bytes.ReadAt(dst, int64(position))
	}
	if s.file == nil {
		return err
	}
	switch now, statErr := s.file.Stat(); {
	case statErr != nil:
		return statErr
	case now.Size() < s.opened.Size():
		return formatError("the file was truncated after it was opened")
	case now.Size() > s.opened.Size() || !now.ModTime().Equal(s.opened.ModTime()):
		return formatError("the file was changed after it was opened")
	}
	return err
}

func (s *source) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		err = s.file.Close()
	}
	s.file, s.bytes = nil, nil
	return err
}
