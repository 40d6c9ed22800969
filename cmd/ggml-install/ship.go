package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// A shipment is a built program, and the folder to make of it.
type shipment struct {
	program, folder string
	vulkan          bool // keep ggml's Vulkan backend
}

// ship writes the folder under another name and then renames it, so that a failure leaves nothing behind.
func (s shipment) ship(ctx context.Context, log io.Writer) error {
	if entries, err := os.ReadDir(s.folder); len(entries) > 0 {
		return fmt.Errorf("%s has files in it: remove it, or choose a new or empty folder", s.folder)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	image, err := relocated(s.program)
	if err != nil {
		return err
	}
	libraries, err := librariesOf(ctx, s.program, s.vulkan)
	if err != nil {
		return err
	}

	folder, err := filepath.Abs(s.folder)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(folder), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(folder), ".shipping")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	draft := filepath.Join(scratch, "folder")
	if err := s.fill(ctx, draft, image, libraries, log); err != nil {
		return err
	}
	if err := os.Remove(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(draft, folder); err != nil {
		return err
	}
	fmt.Fprintf(log, "%s runs wherever its folder is copied.\n", filepath.Join(s.folder, filepath.Base(s.program)))
	return nil
}

func (s shipment) fill(ctx context.Context, folder string, image []byte, libraries *libraries, log io.Writer) error {
	lib, program := filepath.Join(folder, "lib"), filepath.Join(folder, filepath.Base(s.program))
	if err := os.MkdirAll(lib, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(program, image, 0o755); err != nil {
		return err
	}
	for name, path := range libraries.copied {
		if err := copyFile(filepath.Join(lib, name), path); err != nil {
			return err
		}
	}
	for name, entry := range libraries.absent {
		if err := writeAbsentBackend(ctx, filepath.Join(lib, name), entry); err != nil {
			return err
		}
	}
	if err := writeLicences(filepath.Join(folder, "licences"), libraries.copied, log); err != nil {
		return err
	}

	found, err := resolve(ctx, program, nil)
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if !sameFile(found[name], filepath.Join(lib, name)) {
			return fmt.Errorf("the shipped program would still load %s", found[name])
		}
	}
	return err
}

func sameFile(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}

func copyFile(to, from string) error {
	data, err := os.ReadFile(from)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(to), 0o755)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o644)
}
