// Package mpitest runs tests on several ranks: under each MPI that is installed, or as goroutines.
package mpitest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Install is an MPI on this machine.
type Install struct {
	Launcher string // the path of its mpiexec
	OpenMPI  bool   // or else it is of MPICH's family
}

const (
	// launchersVariable lists the mpiexec of each install to test with, as PATH lists folders. They must then work.
	launchersVariable = "GGML_TEST_MPIEXEC"
	// rankVariable is set in the processes of a job, to the Launcher.
	rankVariable = "GGML_TEST_IN_JOB"

	// Limit is how long a job may take, on a busy machine.
	Limit = 2 * time.Minute
)

// Skip skips a test, or fails it if the installs were named.
func Skip(t *testing.T, why string) {
	t.Helper()
	if os.Getenv(launchersVariable) != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// InJob reports whether this process is a rank of a job that a test launched.
func InJob() bool { return os.Getenv(rankVariable) != "" }

// Each runs a subtest for each install: those in GGML_TEST_MPIEXEC, or else the one on PATH.
func Each(t *testing.T, test func(*testing.T, Install)) {
	t.Helper()
	launchers := filepath.SplitList(os.Getenv(launchersVariable))
	if len(launchers) == 0 {
		path, err := exec.LookPath("mpiexec")
		if err != nil {
			t.Skip("needs MPI: mpiexec on PATH, or named in " + launchersVariable)
		}
		launchers = []string{path}
	}
	for _, path := range launchers {
		version, err := exec.CommandContext(t.Context(), path, "--version").CombinedOutput()
		require.NoError(t, err, "%s", version)
		install, name := Install{Launcher: path}, "MPICH"
		if regexp.MustCompile("Open ?(MPI|RTE)").Match(version) {
			install.OpenMPI, name = true, "Open MPI"
		}
		t.Run(name, func(t *testing.T) { test(t, install) })
	}
}

// anyUser lets Open MPI run in a container, and with more ranks than processors.
var anyUser = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
	"OMPI_MCA_hwloc_base_binding_policy=none", "PRTE_MCA_hwloc_default_binding_policy=none",
}

// onLoopback keeps a job's traffic within this machine.
var onLoopback = []string{
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
	"HYDRA_LAUNCHER=fork", "HYDRA_IFACE=lo", "UCX_TLS=self,sm,tcp", "UCX_NET_DEVICES=lo", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo",
}

// Command returns a job on this machine, which is ended after Limit. The arguments are mpiexec's.
func (i Install) Command(t *testing.T, args ...string) *exec.Cmd {
	return i.command(t, onLoopback, i.Launcher, args...)
}

func (i Install) command(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), Limit)
	t.Cleanup(func() {
		if ctx.Err() == context.DeadlineExceeded {
			t.Errorf("the job did not end within %v", Limit)
		}
		cancel()
	})
	job := exec.CommandContext(ctx, program, args...)
	job.Env = append(append(append(os.Environ(), anyUser...), env...), rankVariable+"="+i.Launcher)
	job.Cancel = func() error { return job.Process.Signal(syscall.SIGTERM) } // which the launcher passes on
	job.WaitDelay = 10 * time.Second
	return job
}

// Self returns the command line that runs only the top-level test of t.
func Self(t *testing.T) []string {
	self, err := os.Executable()
	require.NoError(t, err)
	name, _, _ := strings.Cut(t.Name(), "/")
	return []string{self, "-test.run=^" + name + "$", "-test.timeout=" + Limit.String()}
}

// Ranks reports whether this process is a rank. If not, it runs the top-level
// test t as a job of each size under each install, and requires it to pass on every rank.
func Ranks(t *testing.T, sizes ...int) bool {
	t.Helper()
	if InJob() {
		return true
	}
	Each(t, func(t *testing.T, install Install) {
		for _, size := range sizes {
			output, err := install.Command(t, append([]string{"-n", strconv.Itoa(size)}, Self(t)...)...).CombinedOutput()
			require.NoError(t, err, "%d ranks: %s", size, output)
			require.Equal(t, size, strings.Count(string(output), "PASS"), "%s", output)
		}
	})
	return false
}
