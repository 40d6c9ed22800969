// Command ggml reports on the installed ggml, trains and runs models of tables
// and images, inspects and quantizes GGUF files, and runs ONNX models. Run
// "ggml --help".
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/terminal"
)

// statusInterrupted is what a shell reports for a command that Ctrl-C ended.
const statusInterrupted = 130

func main() {
	// Warnings say, for one, why "--device auto" passes over a GPU.
	ggml.SetLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first Ctrl-C asks the command to stop; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run runs one command line and returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	out := &checkedWriter{w: stdout}
	root.SetOut(out)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	return report(cmp.Or(err, out.err), stderr)
}

// exitStatus is the error of a command that has reported its failure itself.
type exitStatus int //nolint:errname // it is named for what main does with it

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// report prints an error, and returns the exit status for it.
func report(err error, stderr io.Writer) int {
	var reported exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &reported):
		return int(reported)
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "ggml: interrupted")
		return statusInterrupted
	default:
		fmt.Fprintln(stderr, "ggml:", terminal.Printable(err.Error()))
		return 1
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ggml",
		Short: "Train small models and work with GGUF and ONNX files, on the ggml tensor library",
		Example: `  ggml info     show the devices and fast paths of this machine
  ggml train    train a classifier on the built-in handwritten digits`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	root.AddCommand(newInfoCommand(), newTrainCommand(), newPredictCommand(), ggufCommand(), quantizeCommand(), onnxCommand())
	return root
}
