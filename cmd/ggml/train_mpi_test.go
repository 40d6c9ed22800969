package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/mpitest"
	"github.com/ggml/ggml/nn"
)

// withMPI runs a test under each MPI. In the jobs of that test, the test program stands in for the command.
func withMPI(t *testing.T, test func(*testing.T, mpitest.Install)) {
	if !mpitest.InJob() {
		mpitest.Each(t, test)
		return
	}
	require.NoError(t, os.WriteFile(fmt.Sprint("pid.", os.Getpid()), nil, 0o600))
	os.Args = append(os.Args[:1], flag.Args()...)
	main()
}

// ranks returns the part of a launcher's command line that starts so many ranks of "ggml train --mpi" in a folder.
func ranks(t *testing.T, n int, dir string, flags ...string) []string {
	return slices.Concat([]string{"-n", strconv.Itoa(n), "-wdir", dir}, mpitest.Self(t), []string{"train", "--mpi", "--device", "cpu"}, flags)
}

func outputOf(t *testing.T, job *exec.Cmd) string {
	t.Helper()
	output, err := job.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func lastTestLoss(t *testing.T, output string) float64 {
	t.Helper()
	losses := regexp.MustCompile(`test loss (\S+)`).FindAllStringSubmatch(output, -1)
	require.NotEmpty(t, losses, output)
	loss, err := strconv.ParseFloat(losses[len(losses)-1][1], 64)
	require.NoError(t, err)
	return loss
}

func lossOfOneProcess(t *testing.T, flags ...string) float64 {
	return lastTestLoss(t, strings.Join(succeed(t, append([]string{"train", "--device", "cpu"}, flags...)...), "\n"))
}

func TestRanksTrainAsOneProcessWithOneVoice(t *testing.T) {
	withMPI(t, func(t *testing.T, install mpitest.Install) {
		flags := []string{"--model", "cnn", "--epochs", "3"}
		want := lossOfOneProcess(t, flags...)
		for _, n := range []int{2, 3, 5} {
			first, others := t.TempDir(), t.TempDir()
			flags := append(flags, "--out", "m.gguf", "--plot", "curves.svg")
			output := outputOf(t, install.Command(t, slices.Concat(ranks(t, 1, first, flags...), []string{":"}, ranks(t, n-1, others, flags...))...))
			assert.InDelta(t, want, lastTestLoss(t, output), 0.005)
			assert.Equal(t, 3, strings.Count(output, "test loss"), output)
			assert.Equal(t, 1, strings.Count(output, fmt.Sprint("MPI ranks: ", n)), output)
			for _, name := range []string{"m.gguf", "curves.svg"} {
				assert.FileExists(t, filepath.Join(first, name))
				assert.NoFileExists(t, filepath.Join(others, name))
			}
		}
	})
}

func TestRanksReportOneError(t *testing.T) {
	withMPI(t, func(t *testing.T, install mpitest.Install) {
		for want, flags := range map[string][]string{
			"ggml: rank 2: .*nowhere":                            {"--data", "nowhere"},
			"ggml: .*the ranks differ in their number of layers": {"--model", "cnn"},
		} {
			dir := t.TempDir()
			output, err := install.Command(t, slices.Concat(ranks(t, 2, dir), []string{":"}, ranks(t, 1, dir, flags...))...).CombinedOutput()
			assert.Error(t, err)
			assert.Regexp(t, want, string(output))
			assert.Equal(t, 1, strings.Count(string(output), "ggml: "), "%s", output)
		}
	})
}

// interrupt starts a long run on three ranks, calls act with their ids and the launcher's once it has saved,
// and returns what the job printed and the epochs that its checkpoint holds.
func interrupt(t *testing.T, install mpitest.Install, dir string, act func(pids []int)) (string, int) {
	var output strings.Builder
	job := install.Command(t, ranks(t, 3, dir, "--epochs", "100000", "--out", "m.gguf")...)
	job.Stdout, job.Stderr = &output, &output
	require.NoError(t, job.Start())
	path := filepath.Join(dir, "m.gguf")
	require.Eventually(t, func() bool { _, err := os.Stat(path); return err == nil }, mpitest.Limit, time.Millisecond)

	files, _ := filepath.Glob(filepath.Join(dir, "pid.*"))
	var pids []int
	for _, file := range files {
		pid, err := strconv.Atoi(filepath.Ext(file)[1:])
		require.NoError(t, err)
		pids = append(pids, pid)
	}
	require.Len(t, pids, 3)
	act(append(pids, job.Process.Pid))
	require.Error(t, job.Wait())

	saved, err := nn.LoadModel(path, nn.Device("cpu"))
	require.NoError(t, err)
	defer saved.Free()
	return output.String(), len(saved.History())
}

// resumesExactly goes on with two ranks, of which only the first sees the file.
func resumesExactly(t *testing.T, install mpitest.Install, dir string, done int) {
	epochs := strconv.Itoa(done + 2)
	flags := []string{"--resume", "m.gguf", "--epochs", epochs}
	output := outputOf(t, install.Command(t, slices.Concat(ranks(t, 1, dir, flags...), []string{":"}, ranks(t, 1, t.TempDir(), flags...))...))
	assert.Equal(t, 2, strings.Count(output, "test loss"), output)
	assert.InDelta(t, lossOfOneProcess(t, "--epochs", epochs), lastTestLoss(t, output), 0.001)
}

func TestSIGTERMSavesAndStopsAllRanks(t *testing.T) {
	withMPI(t, func(t *testing.T, install mpitest.Install) {
		signalled := map[string][]int{"one rank": {2}, "every rank, twice": {0, 1, 2, 0, 1, 2}}
		if !install.OpenMPI { // whose launcher then kills the ranks within a second, and drops their output
			signalled["the launcher"] = []int{3}
		}
		for name, targets := range signalled {
			t.Run(name, func(t *testing.T) {
				dir := t.TempDir()
				output, done := interrupt(t, install, dir, func(pids []int) {
					for _, i := range targets {
						_ = syscall.Kill(pids[i], syscall.SIGTERM) // it may have ended by the second
						time.Sleep(time.Millisecond)
					}
				})
				assert.Equal(t, 1, strings.Count(output, "saved; to continue"), output)
				assert.Equal(t, 1, strings.Count(output, "ggml: interrupted"), output)
				resumesExactly(t, install, dir, done)
			})
		}
	})
}

func TestKilledRankEndsTheJob(t *testing.T) {
	withMPI(t, func(t *testing.T, install mpitest.Install) {
		dir := t.TempDir()
		_, done := interrupt(t, install, dir, func(pids []int) { require.NoError(t, syscall.Kill(pids[1], syscall.SIGKILL)) })
		resumesExactly(t, install, dir, done)
	})
}

func TestMissingMPISaysWhatToInstall(t *testing.T) {
	t.Setenv("GGML_MPI_LIBRARY", filepath.Join(t.TempDir(), "libmpi.so"))
	var stdout, stderr strings.Builder
	assert.Equal(t, 1, run(t.Context(), []string{"train", "--mpi"}, &stdout, &stderr))
	assert.Contains(t, stderr.String(), "install MPICH or Open MPI")
}
