package main

import (
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml/gguf"
)

func ggufCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "gguf FILE",
		Short: "List the metadata and tensors of a GGUF file",
		Long: `List the metadata and tensors of a GGUF file. Long strings and arrays are cut
short. Shapes give the fastest dimension first.`,
		Args: takesFiles(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := gguf.Load(args[0])
			if err != nil {
				return err
			}
			defer f.Close()
			return listContents(cmd.OutOrStdout(), f)
		},
	}
}

// takesFiles answers a wrong number of arguments with the command's usage.
func takesFiles(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

func listContents(out io.Writer, f *gguf.File) error {
	tensors, elements, size := f.Tensors(), 0, 0
	for _, t := range tensors {
		elements += t.Nelements()
		size += t.Size
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "GGUF version %d, alignment %d\nkeys: %d, tensors: %d, elements: %d, data: %s\n",
		f.Version(), f.Alignment(), f.NKV(), len(tensors), elements, byteCount(size))
	if f.NKV() > 0 {
		fmt.Fprint(table, "\nKEY\tTYPE\tVALUE\n")
	}
	for key, v := range f.Metadata().All() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", escaped(key), v.TypeName(), v)
	}
	if len(tensors) > 0 {
		fmt.Fprint(table, "\nTENSOR\tTYPE\tSHAPE\tBYTES\n")
	}
	for _, t := range tensors {
		fmt.Fprintf(table, "%s\t%s\t%v\t%d\n", escaped(t.Name), t.Type, t.Shape, t.Size)
	}
	return table.Flush()
}

// escaped makes a name from a file safe to print.
func escaped(name string) string {
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}

func byteCount(n int) string {
	size, unit := float64(n)/1024, "KiB"
	for _, larger := range []string{"MiB", "GiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}
