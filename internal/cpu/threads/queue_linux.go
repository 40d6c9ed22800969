package threads

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

// teamName is the name of each leader's thread, which OpenMP's workers inherit.
const teamName = "ggml-team"

// goOnTeamThread runs f on a thread of its own.
func goOnTeamThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() == os.Getpid() { // whose name is the process's
			goOnTeamThread(f)
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		_ = os.WriteFile("/proc/thread-self/comm", []byte(teamName), 0) // without /proc, teams keep their size
		close(locked)
		f()
	}()
	<-locked
}

// timeQueued returns how long the teams' threads have been ready to run but without a processor.
func timeQueued() (total time.Duration) {
	const tasks = "/proc/self/task/"
	threads, _ := os.ReadDir(tasks) // here and below, a thread that cannot be read counts for nothing
	for _, thread := range threads {
		if name, _ := os.ReadFile(tasks + thread.Name() + "/comm"); string(name) != teamName+"\n" {
			continue
		}
		var ran, queued time.Duration
		statistics, _ := os.ReadFile(tasks + thread.Name() + "/schedstat")
		if _, err := fmt.Sscan(string(statistics), &ran, &queued); err == nil {
			total += queued
		}
	}
	return total
}
