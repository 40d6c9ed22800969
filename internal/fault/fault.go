// Package fault holds the kinds of error that the root package exports, so
// that the packages below it can return them too.
package fault

import (
	"errors"
	"fmt"
)

// The kinds of error. The root package documents each.
//
//nolint:errname // they read as fault.Shape, and the root exports them with the prefix
var (
	Shape       = errors.New("wrong shape")
	Type        = errors.New("wrong type")
	Index       = errors.New("index out of range")
	NoMemory    = errors.New("out of memory")
	Freed       = errors.New("used after it was freed")
	Stale       = errors.New("stale data")
	NotComputed = errors.New("not computed")
	NoGradient  = errors.New("no gradient")
	Unsupported = errors.New("unsupported")
	NoDevice    = errors.New("no such device")
	Overlap     = errors.New("overlapping operands")
)

// New returns an error that wraps kind and explains it.
func New(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}
