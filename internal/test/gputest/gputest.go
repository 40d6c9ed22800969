// Package gputest decides what a test does on a machine without CUDA, and controls the stand-in in cuda/standin.
package gputest

import (
	"errors"
	"os"
	"testing"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/device/gpu"
)

// Require takes the error of opening a GPU. If there is none, it skips the test,
// saying why, or fails it if GGML_REQUIRE_CUDA is set. Any other error fails it,
// and so does a rule that the stand-in sees broken before the test ends.
func Require(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, fault.ErrNoDevice) && !errors.Is(err, gpu.ErrSelfCheck) && os.Getenv("GGML_REQUIRE_CUDA") == "" {
		tb.Skipf("needs a GPU: %v", err)
	}
	watchRules(tb)
	if err != nil {
		tb.Fatal(err)
	}
}
