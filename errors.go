package ggml

import (
	"errors"
	"fmt"
	"go/token"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
)

// The kinds of failure. Test for them with [errors.Is].
var (
	// ErrShape means that a dimension, stride, length or other argument does not fit.
	ErrShape = fault.ErrShape
	// ErrType means that a tensor's element type is not one that the call takes.
	ErrType = fault.ErrType
	// ErrIndex means that a position, or an entry of an index tensor, is out of range.
	ErrIndex = fault.ErrIndex
	// ErrNoMemory means that a context or device is full, or that a tensor has not been given memory.
	ErrNoMemory = fault.ErrNoMemory
	// ErrFreed means that a handle is nil or freed, or depends on one that is freed.
	ErrFreed = fault.ErrFreed
	// ErrStale means that the memory that held a value has been reset or reused.
	ErrStale = fault.ErrStale
	// ErrNotComputed means that a result was read before its graph ran.
	ErrNotComputed = fault.ErrNotComputed
	// ErrNoGradient means that a gradient would have to pass an op that has none.
	ErrNoGradient = fault.ErrNoGradient
	// ErrUnsupported means that the linked ggml, the backend or this kind of context cannot do it.
	ErrUnsupported = fault.ErrUnsupported
	// ErrNoDevice means that a device, or a library that it needs, is missing.
	ErrNoDevice = fault.ErrNoDevice
	// ErrOverlap means that an output shares memory with an input.
	ErrOverlap = fault.ErrOverlap
)

// Error says which call failed, on what, and where it was made.
type Error struct {
	Op     string   // the function or method called, such as "MulMat", or in package ag "MatMul" or "Linear.Forward"
	Shapes [][4]int // of the tensor operands
	Types  []Type   // of the tensor operands
	File   string   // where the call was made
	Line   int
	Err    error // the cause, which wraps one of the Err variables or a context's error
}

// Error returns the call, the cause and the place on one line.
func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString("ggml: " + e.Op)
	for i, shape := range e.Shapes[:min(len(e.Shapes), len(e.Types))] {
		if i > 0 {
			b.WriteByte(',')
		}
		b.WriteString(" " + describe(e.Types[i], shape))
	}
	fmt.Fprintf(&b, ": %v", e.Err)
	if e.File != "" {
		fmt.Fprintf(&b, " (at %s:%d)", filepath.Base(e.File), e.Line)
	}
	return b.String()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

const modulePath = "github.com/ggml/ggml"

// newError wraps cause in an Error for the exported call that is running. It
// returns nil for nil, and an existing Error as it is, so the first cause wins.
func newError(cause error, operands ...*Tensor) error {
	if cause == nil {
		return nil
	}
	if _, ok := errors.AsType[*Error](cause); ok {
		return cause
	}
	e := &Error{Err: cause}
	for _, t := range operands {
		if t != nil && t.node != nil {
			e.Shapes = append(e.Shapes, t.desc.Ne)
			e.Types = append(e.Types, Type(t.desc.Type))
		}
	}
	e.locate()
	return e
}

// locate finds the user's call on the stack, and the first caller outside the module's libraries.
// The call is the outermost exported function of this package or of ag, but no further out than
// a layer's method. Another library's function stands in only for its own call of Fail.
func (e *Error) locate() {
	var pcs [64]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if !inLibrary(f) {
			e.File, e.Line = f.File, f.Line
			return
		}
		switch pkg, receiver, name := splitFunction(f.Function); {
		case !token.IsExported(name) || receiver != "" && !token.IsExported(receiver) || strings.Contains(e.Op, "."):
		case pkg == "/ag" && receiver != "" && receiver != "Context":
			e.Op = receiver + "." + name
		case pkg == "" || pkg == "/ag" || e.Op == "Fail" && !strings.HasPrefix(pkg, "/internal/"):
			e.Op = name
		}
	}
}

// splitFunction splits the runtime's name for a function of this module, such as ".../ggml/ag.(*Linear).Forward".
func splitFunction(function string) (pkg, receiver, name string) {
	function = strings.NewReplacer("[...]", "", "(*", "", ")", "").Replace(strings.TrimPrefix(function, modulePath))
	pkg, name, _ = strings.Cut(function, ".")
	if receiver, method, found := strings.Cut(name, "."); found {
		return pkg, receiver, method[strings.LastIndexByte(method, '.')+1:]
	}
	return pkg, "", name
}

// ownUsers are the module's folders that call the libraries as a user's program does.
var ownUsers = []string{"/internal/demo/", "/internal/gen/", "/internal/test/"}

func inLibrary(f runtime.Frame) bool {
	rest, ok := strings.CutPrefix(f.Function, modulePath)
	return ok && !strings.HasSuffix(f.File, "_test.go") &&
		!slices.ContainsFunc(ownUsers, func(folder string) bool { return strings.HasPrefix(rest, folder) })
}

// errNil reports a handle that no constructor made.
func errNil(what string) error { return fault.Invalid(ErrFreed, "the %s is nil", what) }
