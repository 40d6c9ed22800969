// Package atomicfile replaces files so that a failure or a crash leaves the old
// content whole. It alone decides what the path of an output means.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Write replaces the file at path with what fill writes. A symbolic link is
// followed, and stays. A file that exists keeps its owner and permissions; one
// that is write-protected, or is no regular file, is refused.
func Write(path string, fill func(io.Writer) error) error {
	f, destination, err := begin(path)
	if err == nil {
		if err = finish(f, destination, fill); err != nil {
			_ = discard(f) // err says more
		}
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Check returns the error that [Write] would start with, and changes nothing.
func Check(path string) error {
	f, _, err := begin(path)
	if err == nil {
		err = discard(f)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// begin returns an empty temporary file that is ready to take the destination's place.
func begin(path string) (f *os.File, destination string, err error) {
	t, err := locate(path)
	if err == nil {
		err = t.replaceable()
	}
	if err != nil {
		return nil, "", err
	}
	f, err = os.OpenFile(filepath.Join(filepath.Dir(t.path), ".tmp-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, "", errors.Unwrap(err) // the temporary name means nothing to the caller
	}
	if err := t.passOn(f); err != nil {
		return nil, "", errors.Join(err, discard(f))
	}
	return f, t.path, nil
}

func finish(f *os.File, destination string, fill func(io.Writer) error) error {
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	if err := errors.Join(w.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), destination)
}

func discard(f *os.File) error {
	_ = f.Close() // nothing in it is wanted
	return os.Remove(f.Name())
}
