package main

import (
	"slices"
	"sync"

	"github.com/ggml/ggml/bench/internal/machine"
)

const ceilingFlops = 4 << 30

// onEachThread returns a workload that calls f on all the threads at once.
func (r rig) onEachThread(f func(thread int)) (workload, error) {
	return workload{run: func() error {
		var team sync.WaitGroup
		for thread := range r.threads {
			team.Go(func() { f(thread) })
		}
		team.Wait()
		return nil
	}}, nil
}

func multiplyAdds(r rig) (workload, error) {
	return r.onEachThread(func(int) { machine.MultiplyAdd(ceilingFlops / r.threads) })
}

// ceilingBytes is enough reading that starting the threads costs nothing beside it.
const ceilingBytes = 1536 << 20

// reading goes over size bytes again and again.
func reading(size int) setup {
	return func(r rig) (workload, error) {
		data, err := machine.NewBlock(size)
		if err != nil {
			return workload{}, err
		}
		parts := slices.Collect(slices.Chunk(data, size/r.threads))
		return r.onEachThread(func(thread int) {
			for range ceilingBytes / size {
				machine.Read(parts[thread])
			}
		})
	}
}
