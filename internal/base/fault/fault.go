// Package fault holds the kinds of error that the root package exports, so
// that the packages below it can return them too.
package fault

import (
	"errors"
	"fmt"
)

// The kinds of error. The root package documents each.
var (
	ErrShape       = errors.New("wrong shape")
	ErrType        = errors.New("wrong type")
	ErrIndex       = errors.New("index out of range")
	ErrNoMemory    = errors.New("out of memory")
	ErrFreed       = errors.New("used after it was freed")
	ErrStale       = errors.New("stale data")
	ErrNotComputed = errors.New("not computed")
	ErrNoGradient  = errors.New("no gradient")
	ErrUnsupported = errors.New("unsupported")
	ErrNoDevice    = errors.New("no such device")
	ErrOverlap     = errors.New("overlapping operands")
)

// New returns an error that wraps kind and explains it.
func New(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

// Invalid returns an error for an argument, such as a rate or a nil handle, that the text of
// its kind would misdescribe. It still matches kind, which is what callers test for.
func Invalid(kind error, format string, args ...any) error {
	return &invalid{kind, fmt.Sprintf(format, args...)}
}

type invalid struct {
	kind  error
	cause string
}

func (e *invalid) Error() string { return "invalid argument: " + e.cause }
func (e *invalid) Unwrap() error { return e.kind }
