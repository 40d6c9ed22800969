package main

import (
	"slices"

	"github.com/ggml/ggml"
)

// A setup prepares a case for timing.
type setup func(rig) (workload, error)

// A benchCase is one row of the table.
type benchCase struct {
	name, title string
	peers       []string // those that can do it, gonum apart
	setup       setup
	bare        setup // if set, ggml's own kernels are driven from C instead
	gonum       setup
	llamaCPP    setup
	data        func(inputs) string // the folder that it needs, if any

	tolerance float64 // by how much, relatively, the contenders' results may differ
	work      work
	showPeak  bool
	oneThread bool // whatever the other cases use
	ceiling   bool // its time is the best round's, not the median
}

// work is what one run does, for a rate to set beside the ceilings.
type work struct {
	amount float64
	unit   string
}

func flops(n int) work { return work{float64(n) / 1e9, "GFLOP"} }
func bytes(n int) work { return work{float64(n) / 1e9, "GB"} }

func (c benchCase) suits(contender string) bool {
	return contender == ours || contender == pureGo && c.gonum != nil || slices.Contains(c.peers, contender)
}

func (c benchCase) setupFor(e engine) setup {
	switch {
	case e == gonum && c.gonum != nil:
		return c.gonum
	case e == llamaTool && c.llamaCPP != nil:
		return c.llamaCPP
	case e == plain && c.bare != nil:
		return c.bare
	}
	return c.setup
}

const (
	exact     = 1e-4 // the same sums in another order
	quantized = 1e-2 // activations are rounded, in different ways
	trained   = 0.3  // the random numbers differ
)

func cases() []benchCase {
	ggmls := []string{packaged, native, oursNative}
	all := []string{packaged, native, oursNative, torch}
	torchAlone := []string{torch}

	list := []benchCase{
		{name: "ceiling/fma", title: "Ceiling: multiply-adds in registers", setup: multiplyAdds, work: flops(ceilingFlops), ceiling: true},
		{name: "ceiling/cache", title: "Ceiling: reading 12 MiB, 128 times", setup: reading(12 << 20), work: bytes(ceilingBytes), ceiling: true},
		{name: "ceiling/memory", title: "Ceiling: reading 512 MiB, 3 times", setup: reading(512 << 20), work: bytes(ceilingBytes), ceiling: true},
		{
			name: "f32/mul_mat", title: "F32 mul_mat, 1024 cubed", peers: all, tolerance: exact,
			setup: mulMat(ggml.TypeF32, 1024, 1024), gonum: gonumMulMat, work: flops(2 << 30),
		},
		{
			name: "f32/out_prod", title: "F32 out_prod, 784 x 512 x 256", peers: all, tolerance: exact,
			setup: outProd, gonum: gonumOutProd, work: flops(2 * 784 * 512 * 256),
		},
	}
	for _, w := range []struct {
		name, title string
		ggml.Type
	}{
		{"f32", "F32", ggml.TypeF32}, {"f16", "F16", ggml.TypeF16}, {"q8_0", "Q8_0", ggml.TypeQ8_0},
		{"q4_0", "Q4_0", ggml.TypeQ4_0}, {"q4_k", "Q4_K", ggml.TypeQ4_K}, {"q6_k", "Q6_K", ggml.TypeQ6_K},
	} {
		list = append(list, benchCase{
			name: "column/" + w.name, title: w.title + " 4096 square, one column", peers: ggmls, tolerance: quantized,
			setup: mulMat(w.Type, 4096, 1), bare: bareMulMat(w.Type, 4096, 1), work: bytes(4096 * 4096 / w.BlckSize() * w.Size()),
		})
	}
	list = append(list, []benchCase{
		{
			name: "columns/q4_k", title: "Q4_K 4096 square, 128 columns", peers: ggmls, tolerance: quantized,
			setup: mulMat(ggml.TypeQ4_K, 4096, 128), bare: bareMulMat(ggml.TypeQ4_K, 4096, 128), work: flops(2 * 4096 * 4096 * 128),
		},
		{name: "tanh", title: "tanh, 1024 x 1024", peers: all, tolerance: exact, setup: unary((*ggml.Context).Tanh)},
		{name: "soft_max", title: "soft_max, 1024 x 1024", peers: all, tolerance: exact, setup: unary((*ggml.Context).SoftMax)},
		{name: "silu", title: "silu, 1024 x 1024", peers: ggmls, tolerance: exact, setup: unary((*ggml.Context).Silu)},
		{name: "chain/fused", title: "Five elementwise ops on 4 million elements", peers: ggmls, tolerance: exact, setup: chain(fused)},
		{name: "chain/in-place", title: "The same unfused, in place", setup: chain(inPlace)},
		{name: "chain/kept", title: "The same unfused, with every result kept", setup: chain(kept)},
		{name: "tiny/add", title: "5-element add", peers: ggmls, tolerance: exact, setup: tinyAdd},
		{name: "tiny/bare", title: "5-element add, against the bare C call", peers: ggmls, setup: tinyAdd, bare: bareAdd},

		{name: "step/static", title: "Training step, static graph", peers: all, tolerance: exact, setup: staticStep, bare: bareStep},
		{name: "step/dynamic", title: "Training step, dynamic context", peers: all, tolerance: exact, setup: dynamicStep, bare: bareStep},
		{name: "epoch/mlp", title: "MLP epoch, 60,000 images", peers: []string{native, oursNative, torch}, tolerance: trained, setup: epoch("mlp", 60_000), data: imagesFolder},
		{name: "epoch/cnn", title: "CNN epoch, 6,400 images", peers: torchAlone, tolerance: trained, setup: epoch("cnn", 6_400), data: imagesFolder},
		{
			name: "ranks/cnn", title: "CNN epoch, 6,400 images, on two MPI ranks of one thread", peers: torchAlone, tolerance: trained,
			setup: twoRanks, data: launcherAndImages,
		},
		{name: "gcn", title: "GCN on Cora, 200 epochs", peers: all, tolerance: trained, setup: gcn, data: coraFolder},

		{name: "spmm/uniform", title: "SpMM, uniform", peers: torchAlone, tolerance: exact, setup: spmm{nodes: 100_000}.setup, work: spmmTraffic(100_000)},
		{name: "spmm/power", title: "SpMM, power law", peers: torchAlone, tolerance: exact, setup: spmm{nodes: 100_000, powerLaw: true}.setup},
		{
			name: "spmm/uniform-grad", title: "SpMM and both gradients, uniform", peers: torchAlone, tolerance: exact,
			setup: spmm{nodes: 100_000, gradients: true}.setup, showPeak: true,
		},
		{
			name: "spmm/power-grad", title: "SpMM and both gradients, power law", peers: torchAlone, tolerance: exact,
			setup: spmm{nodes: 100_000, powerLaw: true, gradients: true}.setup,
		},
		{
			name: "large/spmm", title: "SpMM, uniform, ten times the size", peers: torchAlone, tolerance: exact,
			setup: spmm{nodes: 1_000_000}.setup, work: spmmTraffic(1_000_000),
		},
		{name: "large/spmm-grad", title: "SpMM and both gradients, ten times the size", setup: spmm{nodes: 1_000_000, gradients: true}.setup, showPeak: true},
		{name: "large/steps", title: "10,000 dynamic steps of a small GCN", setup: manySteps},

		llamaCase("llama/prompt", "Llama 125M Q4_K, 128-token prompt", passage{llama125M, 128, 1}, packaged),
		llamaCase("llama/generate", "Llama 125M Q4_K, 32 tokens generated", passage{llama125M, 1, 32}, packaged),
		llamaCase("tinyllama/prompt", "TinyLlama 1.1B Q4_K_M, 256-token prompt", passage{tinyLlama, 256, 1}),
		llamaCase("tinyllama/generate", "TinyLlama 1.1B Q4_K_M, 32 tokens generated", passage{tinyLlama, 1, 32}),
	}...)
	return slices.Concat(list, layerCases(), onnxCases())
}

func imagesFolder(in inputs) string { return in.images }
func coraFolder(in inputs) string   { return in.cora }
