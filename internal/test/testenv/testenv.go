// Package testenv finds the module and the reference data for tests.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Root returns the directory of the module under test.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "third_party", "ggml", "link.pc")); err == nil {
			return dir
		}
	}
	tb.Fatal("the test is not running inside the module")
	return ""
}

// Shared returns a path below the folder "shared" beside the checkout, and skips the test if nothing is there.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	name := filepath.Join(elem...)
	path := filepath.Join(Root(tb), "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		tb.Skipf("needs the reference data ../shared/%s", name)
	}
	return path
}
