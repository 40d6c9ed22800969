package library

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/test/mpitest"
)

func TestHeadersAgreeWithTheLibraries(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, install mpitest.Install) {
		ours, compiler := `"../mpich.h"`, cmp.Or(os.Getenv("CC"), "cc")
		if install.OpenMPI {
			ours = `"../openmpi.h"`
		}
		mpicc, check := filepath.Join(filepath.Dir(install.Launcher), "mpicc"), filepath.Join(t.TempDir(), "check")
		if _, err := os.Stat(mpicc); err != nil {
			mpitest.Skip(t, "needs MPI's headers and mpicc")
		}
		libraries := "-Wl,-rpath," + filepath.Join(filepath.Dir(mpicc), "..", "lib") // mpicc adds it only for some compilers
		build := exec.CommandContext(t.Context(), mpicc, "-DOURS="+ours, libraries, "-o", check, "testdata/check.c")
		build.Env = append(os.Environ(), "MPICH_CC="+compiler, "OMPI_CC="+compiler)
		output, err := build.CombinedOutput()
		require.NoError(t, err, "%s", output)
		output, err = exec.CommandContext(t.Context(), check).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Equal(t, "compared\n", string(output))
	})
}

func TestLauncherChoosesTheLibrary(t *testing.T) {
	for _, c := range []struct {
		env   map[string]string
		first string
		size  int
	}{
		{map[string]string{"OMPI_COMM_WORLD_SIZE": "4", "SLURM_STEP_NUM_TASKS": "2"}, "libmpi.so.40", 4},
		{map[string]string{"PMI_SIZE": "3"}, "libmpi.so.12", 3},
		{map[string]string{"PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "8"}, "libmpi.so.40", 8},
		{map[string]string{"PMI_SIZE": "3", pathVariable: "/opt/cray/libmpi_cray.so"}, "libmpi_cray.so", 3},
	} {
		l := launchOf(func(name string) string { return c.env[name] })
		assert.Equal(t, c.first, filepath.Base(l.libraries()[0]), c.env)
		assert.Equal(t, c.size, l.size, c.env)
	}
}

func TestMissingLibrarySaysWhatToInstall(t *testing.T) {
	t.Setenv(pathVariable, filepath.Join(t.TempDir(), "libmpi.so"))
	_, err := Start()
	require.ErrorIs(t, err, fault.ErrNoDevice)
	assert.ErrorContains(t, err, "install MPICH or Open MPI")
}
