package cuda_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const freshProcess = "GGML_TEST_FRESH_PROCESS"

// inFreshProcess reports whether t has a process to itself, in which CUDA has not
// started. If not, it runs t in one, with an empty cache unless env names another.
func inFreshProcess(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(freshProcess) != "" {
		return true
	}
	var pattern []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(name)+"$")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.run", strings.Join(pattern, "/"))
	child.Env = append(append(os.Environ(), freshProcess+"=1", "XDG_CACHE_HOME="+t.TempDir()), env...)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}
