// Package gputest decides what a test does on a machine without CUDA.
package gputest

import (
	"errors"
	"os"
	"testing"

	"github.com/ggml/ggml/internal/base/fault"
)

// Require takes the error of opening a GPU. If there is none, it skips the test,
// saying why, or fails it if GGML_REQUIRE_CUDA is set. Any other error fails it.
func Require(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, fault.ErrNoDevice) && os.Getenv("GGML_REQUIRE_CUDA") == "" {
		tb.Skipf("needs a GPU: %v", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}
