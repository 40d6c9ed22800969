package main

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/backenddirs"
)

// libraries are what a program loads, by the names under which it asks for them.
type libraries struct {
	copied map[string]string // the path of each
	absent map[string]string // the backends left out, with the function by which libggml registers each

	found map[string]string
}

// glibc belongs to the machine, whose loader must match it.
var glibc = regexp.MustCompile(`^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util))\.so\.\d+$`)

// librariesOf lists what the program links, and what the binding opens beside libggml as it runs.
func librariesOf(ctx context.Context, program string, vulkan bool) (*libraries, error) {
	// ggml's BLAS device is left out in any case: the package's needs all of MKL.
	unwanted := map[string]string{"libggml-blas": "ggml_backend_blas_reg", "libggml-vulkan": "ggml_backend_vk_reg"}
	if vulkan {
		delete(unwanted, "libggml-vulkan")
	}
	found, err := resolve(ctx, program, nil)
	if err != nil {
		return nil, err
	}
	l := &libraries{copied: map[string]string{}, absent: map[string]string{}, found: found}
	if err := l.addNeeded(program, unwanted); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(l.copied))
	base := slices.IndexFunc(names, func(name string) bool { return stem(name) == "libggml-base" })
	if base < 0 {
		return nil, fmt.Errorf("%s does not link ggml", program)
	}

	for _, path := range openedBeside(filepath.Dir(l.copied[names[base]])) {
		name := filepath.Base(path)
		linked := slices.ContainsFunc(names, func(other string) bool { return stem(other) == stem(name) })
		if linked || unwanted[stem(name)] != "" {
			continue
		}
		more, err := resolve(ctx, path, l.found)
		if err != nil {
			return nil, err
		}
		l.found, l.copied[name] = more, path
		if err := l.addNeeded(path, unwanted); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// stem returns "libggml" for "libggml.so.0".
func stem(name string) string {
	before, _, _ := strings.Cut(name, ".so")
	return before
}

// openedBeside returns OpenBLAS and any loadable backends of the install whose libraries are in dir.
func openedBeside(dir string) (paths []string) {
	for _, folder := range backenddirs.Beside(dir) {
		entries, _ := os.ReadDir(folder) // an install has only some of them
		for _, entry := range entries {
			if name := entry.Name(); name == "libopenblas.so.0" || strings.HasPrefix(name, "libggml-") && strings.HasSuffix(name, ".so") {
				paths = append(paths, filepath.Join(folder, name))
			}
		}
	}
	return paths
}

func (l *libraries) addNeeded(path string, unwanted map[string]string) error {
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	needed, err := file.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range needed {
		switch entry := unwanted[stem(name)]; {
		case entry != "":
			l.absent[name] = entry
		case l.found[name] != "" && l.copied[name] == "":
			l.copied[name] = l.found[name]
			if err := l.addNeeded(l.found[name], unwanted); err != nil {
				return err
			}
		}
	}
	return nil
}

var lddLine = regexp.MustCompile(`(?m)^\s*(\S+) => (?:not found|(.+) \(0x[0-9a-f]+\))$`)

// resolve asks the loader where it finds the libraries of a file, apart from glibc's, and adds them to those loaded before it.
// The loader does not search for those again, so a loadable backend needs no path to libggml-base.
func resolve(ctx context.Context, path string, loaded map[string]string) (map[string]string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	out, err := exec.CommandContext(ctx, "ldd", absolute).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("ldd %s: %w: %s", path, err, bytes.TrimSpace(out))
	}
	found := map[string]string{}
	maps.Copy(found, loaded)
	for _, match := range lddLine.FindAllStringSubmatch(string(out), -1) {
		if loaded[match[1]] != "" {
			continue
		}
		if match[2] == "" {
			return nil, fmt.Errorf("%s cannot run here: the loader does not find %s", path, match[1])
		}
		if !glibc.MatchString(filepath.Base(match[1])) {
			found[match[1]] = match[2]
		}
	}
	return found, nil
}

// writeAbsentBackend compiles a library to take the place of a backend that libggml links. ggml passes over a backend that registers as null.
func writeAbsentBackend(ctx context.Context, path, entry string) error {
	compiler := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	cmd := exec.CommandContext(ctx, compiler[0], append(compiler[1:], "-shared", "-fPIC", "-Wl,-soname,"+filepath.Base(path), "-o", path, "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader("void * " + entry + "(void) { return 0; }\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", compiler[0], err, bytes.TrimSpace(out))
	}
	return nil
}
