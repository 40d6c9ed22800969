// Command cmd checks the library against a folder of reference data. It is
// what make conformance runs.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/ggml/ggml/internal/test/conformance"
)

func main() {
	log.SetFlags(0)
	var cfg conformance.Config
	flag.BoolVar(&cfg.NoAccelerator, "no-accel", false, "compute on ggml's own CPU kernels only")
	flag.StringVar(&cfg.Only, "only", "", "run just the checks whose id contains this `text`")
	flag.BoolVar(&cfg.Verbose, "v", false, "also print the checks that pass")
	flag.Usage = func() {
		log.Println("usage: go run ./internal/test/conformance/cmd [flags] DIR")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	tally, err := conformance.Run(flag.Arg(0), cfg, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tally)
	if tally.Failed > 0 || tally == (conformance.Tally{}) {
		os.Exit(1)
	}
}
