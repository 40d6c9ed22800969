package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/examples/gcn/network"
)

const features = 64

// spmmTraffic counts a row of features, a value and a column for each entry, and the result.
func spmmTraffic(nodes int) work { return bytes(4 * nodes * (edgesPerNode*(features+2) + features)) }

// spmm multiplies a random graph's adjacency matrix by the features of its nodes.
type spmm struct {
	nodes               int
	powerLaw, gradients bool
}

func (s spmm) setup(r rig) (workload, error) {
	outputs := 1
	if s.gradients {
		outputs = 3
	}
	return r.graph(outputs, func(b *builder) ([]*ggml.Tensor, error) {
		rows, cols := ends(1, s.nodes, s.powerLaw), ends(2, s.nodes, s.powerLaw)
		a, err := b.leaves.NewCOO(s.nodes, s.nodes, rows, cols, noise(3, len(rows), 1))
		if err != nil {
			return nil, err
		}
		x := b.random(ggml.TypeF32, 4, features, s.nodes, 1)
		y := b.SpMM(a, x)
		if !s.gradients {
			return []*ggml.Tensor{y}, nil
		}
		gradients, err := b.Grad(b.Sum(b.Mul(y, b.random(ggml.TypeF32, 5, features, s.nodes, 1))), a.Values(), x)
		return append(gradients, y), err
	})
}

// gcn trains a new network each time, building its sparse matrices too.
func gcn(r rig) (workload, error) {
	data, err := network.Load(r.cora)
	var loss float32
	return workload{
		run: func() error {
			net, err := network.New(r.backend, data, 1, false)
			if err != nil {
				return err
			}
			defer net.Free()
			for epoch := 0; epoch < network.Epochs && err == nil; epoch++ {
				loss, err = net.Step()
			}
			return err
		},
		check: func() (float64, error) { return float64(loss), nil },
	}, err
}

// manySteps shows whether memory stays flat.
func manySteps(r rig) (workload, error) {
	const steps, settled = 10_000, 1_000
	net, err := network.New(r.backend, network.PlantedPartition(1), 1, true)
	var early int
	return workload{
		run: func() error {
			for step := 1; step <= steps; step++ {
				if _, err := net.Step(); err != nil {
					return err
				}
				if step == settled && early == 0 {
					early = residentBytes()
				}
			}
			return nil
		},
		note: func() string {
			return fmt.Sprintf("%.1f MiB resident after 1,000 steps and %.1f after all", float64(early)/(1<<20), float64(residentBytes())/(1<<20))
		},
	}, err
}

// residentBytes returns the process's memory, less Go's garbage, or 0 where the system does not say.
func residentBytes() int {
	debug.FreeOSMemory()
	statm, _ := os.ReadFile("/proc/self/statm")
	var total, resident int
	_, _ = fmt.Sscan(string(statm), &total, &resident)
	return resident * os.Getpagesize()
}
