// Package docs_test checks the manual against the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goBlock = regexp.MustCompile("(?ims)^ *```go(?:lang)?[ \r]*\n(.*?)^ *```")

// codeLines returns the lines that are neither blank nor the elision "// ...", with their spacing made uniform.
func codeLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if line = strings.Join(strings.Fields(line), " "); line != "" && line != "// ..." {
			lines = append(lines, line)
		}
	}
	return lines
}

// matched returns how many of the snippet's first lines occur in the file, in order.
func matched(snippet, file []string) (n int) {
	for _, line := range file {
		if n < len(snippet) && line == snippet[n] {
			n++
		}
	}
	return n
}

func TestEverySnippetIsAnExcerptOfCompiledCode(t *testing.T) {
	tree := os.DirFS("..")
	var sources [][]string
	pages := map[string]string{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() && (strings.ContainsAny(entry.Name()[:1], "._") || slices.Contains([]string{"testdata", "vendor", "third_party"}, entry.Name())) {
			return fs.SkipDir // the go command compiles nothing here, or nothing of ours
		}
		isPage := name == "README.md" || strings.HasPrefix(name, "docs/") && path.Ext(name) == ".md"
		if !isPage && path.Ext(name) != ".go" {
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		if isPage {
			pages[name] = string(text)
		} else if lines := codeLines(string(text)); !slices.Contains(lines, "//go:build ignore") {
			sources = append(sources, lines)
		}
		return err
	}))

	snippets := 0
	for name, text := range pages {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			snippets++
			snippet, best := codeLines(block[1]), 0
			for _, file := range sources {
				best = max(best, matched(snippet, file))
			}
			if best < len(snippet) {
				assert.Failf(t, "a snippet is in no Go file", "%s: the snippet that starts\n\t%s\nparts from the code at\n\t%s", name, snippet[0], snippet[best])
			}
		}
	}
	assert.Positive(t, snippets, "the manual has Go snippets")
}
