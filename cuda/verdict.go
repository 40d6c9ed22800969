package cuda

import (
	"fmt"
	"strings"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/device/gpu"
)

const verdictPassed = "passed"

// verify returns the verdict of the self-check, which runs unless the cache holds one.
func (d *device) verify() error {
	if gpu.SelfCheckOff() {
		return nil
	}
	compiler, err := driver.LoadCompiler()
	if err != nil {
		return err
	}
	entry := compiler.VerdictEntry(kernels.Source(), d.Device)
	verdict, known := entry.Read()
	if !known {
		if verdict, err = d.selfCheck(); err != nil {
			return err
		}
		entry.Write(verdict)
	}
	if string(verdict) == verdictPassed {
		return nil
	}
	advice := ""
	if entry != "" {
		advice = fmt.Sprintf("; delete %s to check again", entry)
	}
	return fmt.Errorf("%w: %s (%s) %w: %s%s", fault.ErrNoDevice, d.name(), d.Name, gpu.ErrSelfCheck, verdict, advice)
}

// selfCheck returns a verdict, or the error that kept it from reaching one.
func (d *device) selfCheck() (verdict []byte, err error) {
	b, err := d.openBackend(gpu.Options{})
	if err != nil {
		return nil, err
	}
	mismatches, err := gpu.CUDA.SelfCheck(b)
	switch {
	case len(mismatches) > 0: // from which any error may follow
		return []byte(strings.Join(mismatches, "; ")), nil
	case err != nil:
		return nil, fmt.Errorf("%s %w: %w", d.name(), gpu.ErrSelfCheck, err)
	}
	return []byte(verdictPassed), nil
}
