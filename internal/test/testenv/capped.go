package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	cappedVariable = "GGML_TEST_CAPPED"
	capIgnored     = "this system ignores a cap on address space, as qemu-user does"
)

// Capped runs the top-level test t again in a process of its own, where it may
// take only spare more bytes of address space. It reports true in that
// process. In this one it reports false, having failed t if the other failed or died.
func Capped(t *testing.T, spare uint64) bool {
	t.Helper()
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		t.Skip("needs Linux's /proc")
	}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector cannot run under a cap on address space")
	}
	if os.Getenv(cappedVariable) == t.Name() {
		var pages uint64
		_, err := fmt.Sscan(string(statm), &pages)
		require.NoError(t, err)
		limit := pages*uint64(os.Getpagesize()) + spare //nolint:gosec // positive
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
		var set syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_AS, &set))
		if set.Cur != limit {
			t.Skip(capIgnored)
		}
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+regexp.QuoteMeta(t.Name())+"$", "-test.v", "-test.timeout=2m") //nolint:gosec // this test
	// Each thread would otherwise reserve 64 MiB of its own for malloc.
	child.Env = append(os.Environ(), cappedVariable+"="+t.Name(), "MALLOC_ARENA_MAX=1", "GOMAXPROCS=2")
	out, err := child.CombinedOutput()
	if err == nil && strings.Contains(string(out), capIgnored) {
		t.Skip(capIgnored)
	}
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("under a cap on memory: %v\n%s", err, out[:min(len(out), 8<<10)])
	}
	return false
}
