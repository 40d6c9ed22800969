package gputest

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

// The controls of cuda/standin/calls.cpp.
static void (*fail)(const char * name, int nth, int status);
static void (*disable)(const char * name);
static bool (*repair)(void);
static char * (*trace)(bool on);
static char * (*broken)(void);
static char * (*live)(void);

static bool standin_bind(void) {
    void * driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    return driver && (fail = dlsym(driver, "standin_fail")) && (disable = dlsym(driver, "standin_disable")) &&
           (repair = dlsym(driver, "standin_repair")) && (trace = dlsym(driver, "standin_trace")) &&
           (broken = dlsym(driver, "standin_broken")) && (live = dlsym(driver, "standin_live"));
}

static void   call_fail(const char * name, int nth, int status) { fail(name, nth, status); }
static void   call_disable(const char * name) { disable(name); }
static bool   call_repair(void) { return repair(); }
static char * call_trace(bool on) { return trace(on); }
static char * call_broken(void) { return broken(); }
static char * call_live(void) { return live(); }
*/
import "C"

import (
	"strings"
	"sync"
	"testing"
	"unsafe"
)

// OnStandIn reports whether the CUDA driver of this process is the stand-in.
var OnStandIn = sync.OnceValue(func() bool { return bool(C.standin_bind()) })

// StandIn controls the stand-in. It acts on the whole process, so its tests do not run in parallel.
type StandIn struct{}

// RequireStandIn skips a test that does not run on the stand-in, and repairs that when the test ends.
func RequireStandIn(tb testing.TB) (s StandIn) {
	tb.Helper()
	if !OnStandIn() {
		tb.Skip("needs the CUDA stand-in, which make cuda-standin runs")
	}
	watchRules(tb)
	tb.Cleanup(func() { s.Repair() })
	return s
}

// watchRules fails tb for each rule of CUDA that the stand-in sees broken, until tb ends.
func watchRules(tb testing.TB) {
	report := func() {
		for _, rule := range (StandIn{}).Broken() {
			tb.Errorf("a rule of CUDA was broken: %s", rule)
		}
	}
	if OnStandIn() {
		report()
		tb.Cleanup(report)
	}
}

func lines(text *C.char) []string {
	defer C.free(unsafe.Pointer(text))
	return strings.FieldsFunc(C.GoString(text), func(r rune) bool { return r == '\n' })
}

// Failure is a way for a call to fail, and the driver's status for it.
type Failure int

// The failures.
const (
	NoMemory Failure = 2
	Lost     Failure = 700 // an illegal address, which every later call in the context reports too
	Unknown  Failure = 999
)

// Call is a call of the driver, cuBLAS or NVRTC.
type Call struct {
	Name      string
	Nth       int  // among the calls of that name, from 1
	Blocks    bool // it may wait for the device
	Downloads bool // it copies from the device to the host
}

// Trace returns the calls that are made while f runs.
func (StandIn) Trace(f func()) []Call {
	lines(C.call_trace(true))
	f()
	var calls []Call
	seen := map[string]int{}
	for _, line := range lines(C.call_trace(false)) {
		name, traits, _ := strings.Cut(line, " ")
		seen[name]++
		calls = append(calls, Call{name, seen[name], strings.Contains(traits, "blocking"), strings.Contains(traits, "download")})
	}
	return calls
}

// Fail makes a call fail, counting from now.
func (StandIn) Fail(call Call, how Failure) {
	name := C.CString(call.Name)
	defer C.free(unsafe.Pointer(name))
	C.call_fail(name, C.int(call.Nth), C.int(how))
}

// Disable makes a kernel, or a cuBLAS routine such as "sgemm", compute nothing.
func (StandIn) Disable(kernel string) {
	name := C.CString(kernel)
	defer C.free(unsafe.Pointer(name))
	C.call_disable(name)
}

// Repair undoes Fail and Disable, and brings back lost contexts. It reports whether the call that was to fail had come.
func (StandIn) Repair() (failed bool) { return bool(C.call_repair()) }

// Live says how many allocations, streams and other objects there are, a kind in each line.
func (StandIn) Live() []string { return lines(C.call_live()) }

// Broken returns the rules that were broken since it was last asked, which then fail no test.
func (StandIn) Broken() []string { return lines(C.call_broken()) }
