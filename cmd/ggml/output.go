package main

import (
	"fmt"
	"io"
	"os"

	"github.com/ggml/ggml/internal/base/atomicfile"
)

// A fileArg is a path from the command line, and what the command calls it. An empty path was not given.
type fileArg struct{ role, path string }

// checkOutputs refuses now an output that could not be written later, or that
// would replace an input, another output or what the command prints.
func checkOutputs(outputs []fileArg, inputs ...fileArg) error {
	taken := inputs
	for _, out := range outputs {
		if out.path == "" {
			continue
		}
		if err := atomicfile.Check(out.path); err != nil {
			return err
		}
		if isPrintedTo(out.path) {
			return fmt.Errorf("cannot write %s: the command prints to it", out.path)
		}
		for _, other := range taken {
			if other.path != "" && atomicfile.Same(out.path, other.path) {
				return fmt.Errorf("cannot write %s: %s would replace %s", out.path, out.role, other.role)
			}
		}
		taken = append(taken, out)
	}
	return nil
}

func isPrintedTo(path string) bool {
	file, err := os.Stat(path)
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if printed, streamErr := stream.Stat(); err == nil && streamErr == nil && os.SameFile(file, printed) {
			return true
		}
	}
	return false
}

// A checkedWriter keeps its first error and fails from then on, so that no line that it loses goes unreported.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(p []byte) (n int, err error) {
	if c.err == nil {
		n, c.err = c.w.Write(p)
	}
	return n, c.err
}
