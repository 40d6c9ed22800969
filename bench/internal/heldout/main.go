// Heldout prints the rows of a table that "ggml train" tests on, so that
// tables.py can score a peer on the same ones.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/ggml/ggml/internal/tabular"
)

func main() {
	var opts tabular.Options
	path := flag.String("data", "", "the CSV `file`")
	flag.StringVar(&opts.Target, "target", "", "the `column` to predict")
	flag.Uint64Var(&opts.Seed, "seed", 1, "the seed of the split")
	flag.Parse()
	data, err := tabular.Read(context.Background(), *path, opts, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range data.Test {
		fmt.Println(row)
	}
}
