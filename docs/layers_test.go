package docs_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/ggml/ggml"

// A layer is a row of the architecture's table. Depth grows downwards.
type layer struct {
	name  string
	depth int
}

// layers maps a folder, relative to the module, to its row.
type layers map[string]layer

var quoted = regexp.MustCompile("`([^`]+)`")

func readLayers(t *testing.T) layers {
	t.Helper()
	page, err := os.ReadFile("architecture.md")
	require.NoError(t, err)
	_, table, found := strings.Cut(string(page), "| Layer | Folders |")
	require.True(t, found, "the page has a table of layers")

	all := layers{}
	for depth, row := range strings.Split(table, "\n")[2:] {
		cells := strings.Split(row, "|")
		if len(cells) < 3 {
			break
		}
		for _, folder := range quoted.FindAllStringSubmatch(cells[2], -1) {
			all[folder[1]] = layer{strings.TrimSpace(cells[1]), depth}
		}
	}
	return all
}

// of returns the layer of a package of the module: that of the nearest listed folder above it.
func (all layers) of(importPath string) (layer, bool) {
	if importPath == module {
		return all["."], true
	}
	for folder := strings.TrimPrefix(importPath, module+"/"); folder != ""; folder = folder[:max(strings.LastIndex(folder, "/"), 0)] {
		if l, ok := all[folder]; ok {
			return l, true
		}
	}
	return layer{}, false
}

func TestImportsFollowTheLayers(t *testing.T) {
	all := readLayers(t)
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir, list.Stderr = "..", os.Stderr
	out, err := list.Output()
	require.NoError(t, err)

	checked := 0
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from, ok := all.of(paths[0])
		if !assert.True(t, ok, "%s is in no layer of architecture.md", paths[0]) {
			continue
		}
		for _, imported := range paths[1:] {
			if to, ok := all.of(imported); ok && strings.HasPrefix(imported, module) {
				checked++
				assert.GreaterOrEqual(t, to.depth, from.depth, "%s (%s) imports %s (%s), which is above it", paths[0], from.name, imported, to.name)
			}
		}
	}
	assert.Positive(t, checked)
}
