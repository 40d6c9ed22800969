package main

import (
	"errors"
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root      = "../../.."
	abiDir    = root + "/internal/abi"
	abiImport = "github.com/ggml/ggml/internal/abi"
)

func TestHashIsCurrent(t *testing.T) {
	want, err := generate(abiDir)
	require.NoError(t, err)
	got, err := os.ReadFile(filepath.Join(abiDir, output))
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got), "run go generate ./internal/abi")
}

// Go's cache does not look at a header in another directory, so only the hash can make it rebuild the includer.
func TestOnlyHashedHeadersCrossPackages(t *testing.T) {
	include := regexp.MustCompile(`(?m)^(?://\s*)?#include "(.*/.*)"`)
	crossings := 0
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.ContainsAny(entry.Name()[:1], "._"):
			return filepath.SkipDir
		case entry.IsDir() || !slices.Contains([]string{".c", ".h", ".go"}, filepath.Ext(path)):
			return nil
		}
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, match := range include.FindAllSubmatch(text, -1) {
			dir := filepath.Dir(path)
			includer, err := build.ImportDir(dir, 0)
			if _, plainC := errors.AsType[*build.NoGoError](err); plainC {
				continue // Go does not build it
			}
			require.NoError(t, err)
			crossings++
			assert.Equal(t, abiDir, filepath.ToSlash(filepath.Dir(filepath.Join(dir, string(match[1])))), "%s includes %s", path, match[1])
			assert.Contains(t, includer.Imports, abiImport, "%s includes %s", path, match[1])
		}
		return nil
	}))
	assert.NotZero(t, crossings)
}
