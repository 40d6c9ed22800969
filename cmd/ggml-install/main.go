// Command ggml-install installs the ggml library that the Go binding links.
//
// It installs a pinned ggml and OpenBLAS from conda-forge into a folder of your
// choice, with micromamba, mamba or conda, and writes lib/pkgconfig/ggml.pc
// there. It needs neither cgo nor root.
//
//	go run github.com/ggml/ggml/cmd/ggml-install --prefix ~/.local/ggml
//
// It also ships a built program: it writes a folder with the program, the
// libraries that it needs and their licences, which runs with nothing installed.
//
//	go run github.com/ggml/ggml/cmd/ggml-install --ship ./app --out dist
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const usage = `Usage: ggml-install --prefix DIR [--quiet]
       ggml-install --ship PROGRAM --out DIR [--vulkan]

Installs ggml and OpenBLAS (about 1.1 GB) from conda-forge into DIR, with
micromamba, mamba or conda, and prints the line that lets Go find them
(--quiet leaves that line out). DIR is a new or empty folder, or a conda
environment. If an install is interrupted, run the same command again.

With --ship, writes a built Linux program, its libraries and their licences into
DIR, a new or empty folder, which then runs on a machine without ggml. It has
the CPU and CUDA backends; --vulkan adds ggml's Vulkan backend.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ggml-install:", err)
		os.Exit(1)
	}
}

// run writes only a shell command to stdout, so that the output can be given to eval.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("ggml-install", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	dir := flags.String("prefix", "", "")
	quiet := flags.Bool("quiet", false, "")
	var s shipment
	flags.StringVar(&s.program, "ship", "", "")
	flags.StringVar(&s.folder, "out", "", "")
	flags.BoolVar(&s.vulkan, "vulkan", false, "")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stderr, usage)
		return nil
	case err != nil:
		return fmt.Errorf("%w\n\n%s", err, usage)
	case s != shipment{} && (s.program == "" || s.folder == "" || *dir != "" || *quiet || flags.NArg() > 0):
		return fmt.Errorf("to ship, give --ship and --out, and no other flag but --vulkan\n\n%s", usage)
	case s != shipment{}:
		return s.ship(ctx, stderr)
	case *dir == "" || flags.NArg() > 0:
		return fmt.Errorf("give one folder, with --prefix\n\n%s", usage)
	}

	prefix, err := filepath.Abs(*dir)
	if err != nil {
		return err
	}
	if err := install(ctx, prefix, stderr); err != nil || *quiet {
		return err
	}
	fmt.Fprintln(stderr, "ggml is installed. To build against it, set:")
	_, err = fmt.Fprintf(stdout, "export PKG_CONFIG_PATH=%s\"${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}\"\n",
		shellQuote(filepath.Dir(pkgConfigPath(prefix))))
	return err
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
