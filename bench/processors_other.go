//go:build !linux

package main

// newPlacer leaves the choice of processors to the system.
func newPlacer() (place func(turn int, pinned bool) error, err error) {
	return func(int, bool) error { return nil }, nil
}
