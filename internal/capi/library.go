package capi

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ggml-backend.h>
#include <stdlib.h>

#define GG_QUOTE(x) #x
#define GG_STRING(x) GG_QUOTE(x)

// ggml's headers hold no version. The ggml.pc that ggml-install writes defines
// one; otherwise the number of ops narrows it down.
static const char * gg_built_version(void) {
#ifdef GGML_GO_BUILT_VERSION
    return GG_STRING(GGML_GO_BUILT_VERSION);
#else
    return "";
#endif
}

static const char * gg_file_of(const void * address) {
    Dl_info info;
    return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

// A function's address may be that of a stub in the executable; a string that
// the library returns is in the library.
static const char * gg_library_file(void) { return gg_file_of(ggml_version()); }

static void * gg_cpu_proc(const char * name) {
    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    return cpu == NULL ? NULL : ggml_backend_reg_get_proc_address(cpu, name);
}

static void * gg_cpu_symbol(const char * name) {
    void * library = dlopen(gg_file_of(gg_cpu_proc("ggml_backend_set_n_threads")), RTLD_LAZY | RTLD_NOLOAD);
    return library == NULL ? NULL : dlsym(library, name);
}
*/
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"github.com/ggml/ggml/internal/base/backenddirs"
	"github.com/ggml/ggml/internal/base/fault"
)

// The minor versions of ggml 0 that the binding supports.
const oldestMinor, newestMinor = 12, 21

// opCounts gives GGML_OP_COUNT for each range of supported minor versions.
var opCounts = []struct{ first, last, count int }{{12, 14, 96}, {15, 16, 97}, {17, 21, 101}}

// Version returns the version of the ggml library in use.
func Version() string { return C.GoString(C.ggml_version()) }

// LibraryPath returns the file from which libggml-base was loaded.
func LibraryPath() string { return C.GoString(C.gg_library_file()) }

// checkVersions compares the ggml in use with the one compiled against, which
// is known by its version if built is not empty, and by its number of ops.
func checkVersions(running, built string, builtOps int) error {
	var major, minor int
	if _, err := fmt.Sscanf(running, "%d.%d", &major, &minor); err != nil || major != 0 || minor < oldestMinor || minor > newestMinor {
		return fault.New(fault.ErrUnsupported, "ggml %s is in use, but this binding needs 0.%d to 0.%d", running, oldestMinor, newestMinor)
	}
	match := built == running
	if built == "" {
		built = "of an unsupported version"
		for _, r := range opCounts {
			if r.count == builtOps {
				built = fmt.Sprintf("0.%d to 0.%d", r.first, r.last)
				match = r.first <= minor && minor <= r.last
			}
		}
	}
	if !match {
		return fault.New(fault.ErrUnsupported, "this program was compiled against ggml %s but runs against %s (%s); rebuild it with go build -a",
			built, running, LibraryPath())
	}
	return nil
}

// Load checks ggml's version and makes its backends available. Only the first call does any work.
var Load = sync.OnceValue(func() error {
	if err := checkVersions(Version(), C.GoString(C.gg_built_version()), C.GGML_OP_COUNT); err != nil {
		return err
	}
	// Unless told otherwise, ggml has LLVM's OpenMP workers spin for 200 ms after each graph.
	if _, set := os.LookupEnv("KMP_BLOCKTIME"); !set {
		if err := os.Setenv("KMP_BLOCKTIME", "1"); err != nil {
			return err
		}
	}
	installLogger()
	for _, dir := range BackendDirs() {
		if cpuRegistered() {
			break
		}
		path := C.CString(dir)
		C.ggml_backend_load_all_from_path(path)
		C.free(unsafe.Pointer(path))
	}
	if !cpuRegistered() {
		return fault.New(fault.ErrNoDevice, "ggml's CPU backend is in none of %q; name its file in GGML_BACKEND_PATH", BackendDirs())
	}
	initCPU()
	return nil
})

// BackendDirs lists where installs keep loadable backends, relative to the library.
func BackendDirs() []string { return backenddirs.Beside(filepath.Dir(LibraryPath())) }

func cpuRegistered() bool { return C.ggml_backend_dev_by_type(C.GGML_BACKEND_DEVICE_TYPE_CPU) != nil }

// cpuProc returns a function that the CPU backend offers through the registry, or nil.
func cpuProc(name string) unsafe.Pointer {
	s := C.CString(name)
	defer C.free(unsafe.Pointer(s))
	return C.gg_cpu_proc(s)
}

// cpuSymbol returns any function of the CPU backend's library, or nil.
func cpuSymbol(name string) unsafe.Pointer {
	s := C.CString(name)
	defer C.free(unsafe.Pointer(s))
	return C.gg_cpu_symbol(s)
}
