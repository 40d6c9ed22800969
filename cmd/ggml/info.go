package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/device/gpu"
)

func newInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "info",
		Short: "Show ggml's version, the devices, and which fast paths are on",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return info(cmd.OutOrStdout()) },
	}
}

func info(out io.Writer) error {
	// This fails if the library is not the version that the program was built for.
	cpu, err := ggml.BackendCPUInit()
	if err != nil {
		return err
	}
	defer cpu.Free()

	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "ggml %s, from %s\n", ggml.Version(), ggml.LibraryPath())
	if err := listDevices(w); err != nil {
		return err
	}
	describeCPU(w)
	return w.Flush()
}

func listDevices(w io.Writer) error {
	fmt.Fprintln(w, "\nDevices, for --device")
	for i := range ggml.BackendDevCount() {
		d, err := ggml.BackendDevGet(i)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "  %s\t%v\t%s%s\n", d.Name(), d.Type(), strings.TrimSpace(d.Description()), verdict(d))
	}
	if _, err := ggml.BackendDevByName("CUDA"); err != nil {
		fmt.Fprintf(w, "  CUDA is off: %v\n", cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// verdict opens a CUDA device, which takes its self-check from the cache or runs it.
func verdict(d *ggml.Device) string {
	if !strings.HasPrefix(d.Name(), "CUBLAS") {
		return ""
	}
	b, err := d.Init("")
	if err != nil {
		return fmt.Sprintf("; off: %v", cmp.Or(errors.Unwrap(err), err))
	}
	defer b.Free()
	if gpu.SelfCheckOff() {
		return "; self-check switched off"
	}
	return "; self-check passed"
}

func describeCPU(w io.Writer) {
	status := accel.Status()
	fmt.Fprintf(w, "\nCPU\n  threads\t%d\n", ggml.GetNThreads())
	fmt.Fprintf(w, "  ggml's own kernels\t%s\n", ggml.CPUFeatures())
	if status.Off != nil {
		fmt.Fprintf(w, "  accelerator\toff: %v\n", status.Off)
	} else {
		fmt.Fprintf(w, "  accelerator\ton, %v\n", status.Level)
	}
	if status.CBLASOff != nil {
		fmt.Fprintf(w, "  CBLAS\toff: %v\n", status.CBLASOff)
	} else {
		fmt.Fprintf(w, "  CBLAS\t%s\n", status.CBLAS)
	}
	if len(status.FastPaths) > 0 {
		fmt.Fprintf(w, "  fast paths\t%s\n", strings.Join(status.FastPaths, "\n\t"))
	}
}
