//go:build !linux

package threads

import (
	"runtime"
	"time"
)

// goOnTeamThread runs f on a thread of its own.
func goOnTeamThread(f func()) {
	go func() {
		runtime.LockOSThread()
		f()
	}()
}

// timeQueued is known only on Linux, so elsewhere teams keep their size.
func timeQueued() time.Duration { return 0 }
