// Gcn trains a graph convolutional network to classify the nodes of a graph,
// such as the papers of Cora, from the few that have a label.
//
//	gcn [--data DIR] [--seed N] [--device NAME] [--learn-edges]
//
// With no data it makes a small graph of its own. The model is in network/network.go.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/examples/gcn/network"
)

type options struct {
	data, device string
	seed         uint64
	learnEdges   bool
}

func main() {
	var o options
	flag.StringVar(&o.data, "data", "", "a `folder` with adjacency.mtx, features.mtx, labels.txt, train.txt, test.txt and perhaps val.txt")
	flag.StringVar(&o.device, "device", "CPU", "the `name` of the device to train on, such as CUBLAS0")
	flag.Uint64Var(&o.seed, "seed", 1, "the `number` that fixes the initial weights and the dropout")
	flag.BoolVar(&o.learnEdges, "learn-edges", false, "also learn a weight for each edge")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "gcn: unexpected argument %q; name the folder with --data\n", flag.Arg(0))
		os.Exit(2)
	}
	if err := run(o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "gcn:", err)
		os.Exit(1)
	}
}

func run(o options, out io.Writer) (err error) {
	data := network.PlantedPartition(o.seed)
	if o.data != "" {
		if data, err = network.Load(o.data); err != nil {
			return err
		}
	}
	backend, err := ggml.BackendInitByName(o.device, "")
	if err != nil {
		return err
	}
	defer backend.Free()
	net, err := network.New(backend, data, o.seed, o.learnEdges)
	if err != nil {
		return err
	}
	defer net.Free()

	_, err = fmt.Fprintf(out, "%d nodes, %d features, %d classes; learning from %d nodes on %s\n",
		len(data.Labels), data.Features.Cols, data.Classes(), len(data.Labelled(data.Train)), backend.Name())
	if err != nil {
		return err
	}
	if err := train(net, out); err != nil {
		return err
	}
	if len(data.Labelled(data.Validation)) > 0 {
		if err := score(net, "validation", data.Validation, out); err != nil {
			return err
		}
	}
	return score(net, "test", data.Test, out)
}

func train(net *network.Network, out io.Writer) error {
	start := time.Now()
	for epoch := 1; epoch <= network.Epochs; epoch++ {
		loss, err := net.Step()
		if err == nil && (epoch == 1 || epoch%25 == 0) {
			_, err = fmt.Fprintf(out, "epoch %3d  loss %.4f\n", epoch, loss)
		}
		if err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(out, "trained in %v\n", time.Since(start).Round(time.Millisecond))
	return err
}

func score(net *network.Network, name string, nodes []int, out io.Writer) error {
	accuracy, err := net.Accuracy(nodes)
	if err == nil {
		_, err = fmt.Fprintf(out, "%s accuracy %.3f\n", name, accuracy)
	}
	return err
}
