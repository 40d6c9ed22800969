// Bench times this library beside each peer that is present, and prints the
// ratios: a Markdown table of chosen cases, and then the sweep of every op.
// Start it with bench/run, which builds it; docs/performance.md gives the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"time"

	"github.com/ggml/ggml/bench/internal/sweep"
)

// settings are the command's flags.
type settings struct {
	cases, peers *regexp.Regexp
	rounds       int
	sample       time.Duration
	levels       string
	python       string
	page         string
	inputs
}

// inputs are the settings that every worker gets.
type inputs struct {
	threads            int
	cora, images, onnx string
}

func (in inputs) flags() []string {
	return []string{"--threads", strconv.Itoa(in.threads), "--cora", in.cora, "--images", in.images, "--onnx", in.onnx}
}

func main() {
	s := settings{cases: regexp.MustCompile(""), peers: regexp.MustCompile("")}
	flag.TextVar(s.cases, "cases", s.cases, "run only the cases whose name matches this `pattern`, such as ^sweep/ or 'sweep/MulMat q4_K'")
	flag.TextVar(s.peers, "peers", s.peers, "run only the peers whose name matches this `pattern`: packaged, native, ours-native, llama.cpp, torch, onnxruntime, gonum")
	flag.IntVar(&s.rounds, "rounds", 7, "how many samples to take of each contender")
	flag.DurationVar(&s.sample, "sample", 60*time.Millisecond, "the least length of a sample")
	flag.IntVar(&s.threads, "threads", runtime.GOMAXPROCS(0), "the threads that each contender computes on")
	flag.StringVar(&s.levels, "levels", "best", "hold all contenders to each of this `list` of instruction sets in turn: best, avx2")
	flag.StringVar(&s.python, "python", os.Getenv("PYTHON"), "a Python `interpreter` that has PyTorch and SciPy")
	flag.StringVar(&s.cora, "cora", "../shared/data/cora", "the `folder` of the Cora data")
	flag.StringVar(&s.images, "images", "/usr/share/datasets/fashion-mnist", "the `folder` of Fashion-MNIST's IDX files")
	flag.StringVar(&s.onnx, "onnx", "bin/onnx-models", "the `folder` that onnx_models.py wrote")
	flag.StringVar(&s.page, "update", "", "rewrite the results in this Markdown `page`, and the charts beside it")
	list := flag.Bool("list", false, "print the names of the cases")
	serveAs := flag.String("serve", "", "be a worker, on this `engine`, for the case named after the flags")
	flag.Parse()

	var err error
	switch {
	case *list:
		for _, c := range cases() {
			fmt.Printf("%-22s %s\n", c.name, c.title)
		}
		for _, c := range sweep.Cases() {
			fmt.Println(sweepName + "/" + c.Name)
		}
	case *serveAs != "":
		err = serve(engine(*serveAs), flag.Arg(0), s.inputs, os.Stdin, os.Stdout)
	case flag.NArg() > 0 || s.rounds < 1 || s.threads < 1:
		flag.Usage()
		os.Exit(2)
	default:
		err = compare(s)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
