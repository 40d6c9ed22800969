package library

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// pathVariable names the environment variable that chooses the library.
const pathVariable = "GGML_MPI_LIBRARY"

var (
	openMPINames = []string{"libmpi.so.40"}
	mpichNames   = []string{"libmpi.so.12", "libmpich.so.12"} // Debian's has the second
)

// launch is what the environment says of how the process was started.
type launch struct {
	size   int      // 0 if it does not say
	names  []string // of the libraries that can serve it
	chosen string   // by the user
}

func launchOf(getenv func(string) string) launch {
	l := launch{names: slices.Concat(openMPINames, mpichNames), chosen: getenv(pathVariable)}
	openMPI, pmi := getenv("OMPI_COMM_WORLD_SIZE"), getenv("PMI_SIZE")
	switch {
	case openMPI != "":
		l.names = openMPINames
	case pmi != "": // MPICH's mpiexec, or srun --mpi=pmi2
		l.names = slices.Concat(mpichNames, openMPINames)
	}
	l.size, _ = strconv.Atoi(cmp.Or(openMPI, pmi, getenv("SLURM_STEP_NUM_TASKS")))
	return l
}

// libraries lists the paths to try: in the launcher's install, on the loader's path,
// then in the install of the mpiexec on PATH.
func (l launch) libraries() (paths []string) {
	if l.chosen != "" {
		return []string{l.chosen}
	}
	onPath, _ := exec.LookPath("mpiexec")
	for _, name := range l.names {
		for _, dir := range slices.Concat(libraryDirs(launcher()), []string{""}, libraryDirs(onPath)) {
			if path := filepath.Join(dir, name); !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// libraryDirs returns the folders of libraries in the install that holds a program.
func libraryDirs(program string) []string {
	if program == "" {
		return nil
	}
	prefix := filepath.Dir(filepath.Dir(program))
	return []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64")}
}

var launchers = regexp.MustCompile(`^(hydra_pmi_proxy|mpiexec.*|mpirun.*|prte|prted|prterun|orted|orterun)$`)

// launcher returns the path of the MPI program that this process descends from, or "".
func launcher() string {
	for pid := os.Getppid(); pid > 1; {
		if path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); launchers.MatchString(filepath.Base(path)) {
			return path
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, parent, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(parent, &pid); err != nil {
			break
		}
	}
	return ""
}
