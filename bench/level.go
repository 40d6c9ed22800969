package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ggml/ggml/bench/internal/machine"
)

// A level is a set of instructions to which all contenders are held.
type level struct {
	title     string
	env       []string // for every contender
	nativeEnv []string // for those on the native ggml, or nil if there is none
}

// parseLevels reads a list such as "best,avx2".
func parseLevels(list string) ([]level, error) {
	var levels []level
	for name := range strings.SplitSeq(list, ",") {
		l, peer := level{title: machine.VectorUnit()}, "GGML_PEER"
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "best":
		case "avx2":
			if !strings.HasPrefix(l.title, "AVX") {
				return nil, fmt.Errorf("--levels %s: this processor has no AVX2", name)
			}
			l.title, peer = "AVX2", "GGML_PEER_AVX2"
			l.env = []string{"GODEBUG=cpu.avx512f=off", "ATEN_CPU_CAPABILITY=avx2", "MKL_ENABLE_INSTRUCTIONS=AVX2", "ONEDNN_MAX_CPU_ISA=AVX2"}
		default:
			return nil, fmt.Errorf("--levels %s: the levels are best and avx2", name)
		}
		if prefix := os.Getenv(peer); prefix != "" {
			preload, err := preloading(prefix)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", peer, err)
			}
			l.nativeEnv = append(slices.Clone(l.env), preload)
		}
		levels = append(levels, l)
	}
	return levels, nil
}

// preloading returns the setting that makes a program run on the ggml under prefix, and not on the one it was linked to.
func preloading(prefix string) (string, error) {
	dir, err := filepath.Abs(filepath.Join(prefix, "lib"))
	if err != nil {
		return "", err
	}
	variable, suffix := "LD_PRELOAD=", ".so"
	if runtime.GOOS == "darwin" {
		variable, suffix = "DYLD_INSERT_LIBRARIES=", ".dylib"
	}
	var libraries []string
	for _, name := range []string{"libggml-base", "libggml-cpu", "libggml"} {
		path := filepath.Join(dir, name+suffix)
		if _, err := os.Stat(path); err != nil {
			return "", err
		}
		if strings.ContainsAny(path, ": ") {
			return "", fmt.Errorf("the loader cannot preload %q, whose name has a space or a colon", path)
		}
		libraries = append(libraries, path)
	}
	return variable + strings.Join(libraries, ":"), nil
}
