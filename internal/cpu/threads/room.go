package threads

/*
#cgo CFLAGS: -O2 -Wall
#cgo LDFLAGS: -pthread
#include "room.h"
*/
import "C"

import (
	"syscall"

	"github.com/ggml/ggml/internal/base/fault"
)

// checkRoom reports whether the process can start the threads that a team of
// the given size lacks. OpenMP ends the process when it cannot.
func checkRoom(lacking, size int) error {
	if lacking <= 0 {
		return nil
	}
	if errno := C.gg_try_threads(C.int(lacking)); errno != 0 {
		return fault.New(fault.ErrNoMemory, "a limit on this process's memory or threads leaves no room for %d threads (%v); ask for fewer",
			size, syscall.Errno(errno))
	}
	return nil
}
