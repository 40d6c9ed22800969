package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ggml/ggml/internal/base/atomicfile"
	pin "github.com/ggml/ggml/third_party/ggml"
)

// unlinkable holds the characters that cgo, pkg-config or a run-time search
// path cannot carry in a folder's name.
const unlinkable = ",:$()#\"'`\\\t\n"

// install puts the pinned packages in prefix. It writes ggml.pc last, so that
// file marks a finished install.
func install(ctx context.Context, prefix string, log io.Writer) error {
	if i := strings.IndexAny(prefix, unlinkable); i >= 0 {
		return fmt.Errorf("cgo cannot link from %q, because its name contains %q: choose another folder", prefix, prefix[i])
	}
	if isInstalled(prefix) {
		return nil
	}
	installer, err := findInstaller()
	if err != nil {
		return err
	}
	if err := makeEnvironment(prefix); err != nil {
		return err
	}

	fmt.Fprintf(log, "Installing %s into %s with %s. This can take a few minutes.\n",
		strings.Join(pin.Packages(), " and "), prefix, filepath.Base(installer))
	args := []string{"install", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	cmd := exec.CommandContext(ctx, installer, append(args, pin.Packages()...)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s did not finish (%w); run the same command again to continue", filepath.Base(installer), err)
	}

	if err := keepLicences(prefix); err != nil {
		return err
	}
	content, err := pkgConfig(prefix)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(pkgConfigPath(prefix)), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(pkgConfigPath(prefix), func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	})
}

// isInstalled reports whether prefix holds a finished install of this pin, made at this path.
func isInstalled(prefix string) bool {
	want, err := pkgConfig(prefix)
	if err != nil {
		return false
	}
	got, err := os.ReadFile(pkgConfigPath(prefix))
	return err == nil && string(got) == want
}

func findInstaller() (string, error) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("none of micromamba, mamba and conda is on PATH: install one (micromamba is a single file), " +
		"or install ggml yourself and add the folder of its ggml.pc to PKG_CONFIG_PATH")
}

// makeEnvironment turns a new or empty folder into an empty conda environment.
// The installers' own "create" would erase an environment that is already there.
func makeEnvironment(prefix string) error {
	meta := filepath.Join(prefix, "conda-meta")
	entries, err := os.ReadDir(prefix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(meta); err != nil && len(entries) > 0 {
		return fmt.Errorf("%s has other files in it: choose a new or empty folder", prefix)
	}
	if err := os.MkdirAll(meta, 0o755); err != nil {
		return err
	}
	history, err := os.OpenFile(filepath.Join(meta, "history"), os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	return history.Close()
}

func pkgConfigPath(prefix string) string { return filepath.Join(prefix, "lib", "pkgconfig", "ggml.pc") }

var cmakeVersion = regexp.MustCompile(`set\(PACKAGE_VERSION "([0-9.]+)"\)`)

// pkgConfig returns the ggml.pc for the ggml in prefix. The package has none of its own.
func pkgConfig(prefix string) (string, error) {
	versionFile := filepath.Join(prefix, "lib", "cmake", "ggml", "ggml-version.cmake")
	text, err := os.ReadFile(versionFile)
	if err != nil {
		return "", fmt.Errorf("the install is incomplete; delete %s and try again: %w", prefix, err)
	}
	version := cmakeVersion.FindSubmatch(text)
	if version == nil {
		return "", fmt.Errorf("%s names no version", versionFile)
	}
	return fmt.Sprintf(`# Written by ggml-install for %s
prefix=%s
includedir=${prefix}/include
libdir=${prefix}/lib

Name: ggml
Description: Tensor library for machine learning
Version: %s
Cflags: -I${includedir} -DGGML_GO_BUILT_VERSION=%[3]s
Libs: -L${libdir} -Wl,-rpath,${libdir} -lggml -lggml-base
`, strings.Join(pin.Packages(), " "), strings.ReplaceAll(prefix, " ", `\ `), version[1]), nil
}
