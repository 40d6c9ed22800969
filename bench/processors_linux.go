package main

import "golang.org/x/sys/unix"

// newPlacer returns a function that gives the calling thread all its processors or, if pinned,
// one of them: the first in turn 0, the next in turn 1, and so on around.
func newPlacer() (place func(turn int, pinned bool) error, err error) {
	var all unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return nil, err
	}
	var processors []int
	for cpu := 0; len(processors) < all.Count(); cpu++ {
		if all.IsSet(cpu) {
			processors = append(processors, cpu)
		}
	}
	return func(turn int, pinned bool) error {
		set := all
		if pinned {
			set.Zero()
			set.Set(processors[turn%len(processors)])
		}
		return unix.SchedSetaffinity(0, &set)
	}, nil
}
