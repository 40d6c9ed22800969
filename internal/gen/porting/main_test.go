package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/conformance"
	"github.com/ggml/ggml/internal/test/testenv"
)

// exportCount is the number of names that ggmlR 0.8.2 exports.
const exportCount = 627 + 40

func TestGuideIsCurrentAndHasEveryExport(t *testing.T) {
	guide, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "porting.md"))
	require.NoError(t, err)
	fresh, err := regenerate(string(guide))
	require.NoError(t, err)
	if fresh != string(guide) { // a diff of the whole guide would bury the message
		t.Error("docs/porting.md is out of date: run go generate ./internal/gen/porting")
	}

	tables, names := exportTables(), map[string]bool{}
	for _, e := range allExports() {
		names[e.name] = true
		assert.Equal(t, 1, strings.Count(tables, "\n| `"+e.name+"` |"), "rows for %s", e.name)
	}
	assert.Len(t, names, exportCount)
}

func TestExportsAreThoseOfGgmlR(t *testing.T) {
	text, err := os.ReadFile(testenv.Shared(t, "ggmlr-api.tsv"))
	require.NoError(t, err)
	var want, got []string
	for _, line := range slices.Collect(strings.Lines(string(text)))[1:] {
		want = append(want, strings.Join(strings.Split(line, "\t")[:2], " "))
	}
	for _, e := range exports() {
		got = append(got, e.name+" "+e.group)
	}
	assert.ElementsMatch(t, want, got)
}

func TestEveryExportHasASymbolThatExistsOrAReason(t *testing.T) {
	exists := map[string]bool{}
	for _, dir := range []string{".", "ag", "gguf", "nn", "onnx"} {
		addSymbols(t, exists, filepath.Join(testenv.Root(t), dir))
	}
	for _, e := range allExports() {
		for _, symbol := range e.symbols {
			assert.True(t, exists[symbol], "%s maps to %s, which does not exist", e.name, symbol)
		}
		if len(e.symbols) == 0 {
			assert.Regexp(t, "^(R-specific|Would bypass validation|Always fails|Needs the fork)", e.note, "%s has no symbol", e.name)
		}
	}
}

func TestConformanceCanReplayEveryExport(t *testing.T) {
	for _, e := range exports() {
		switch {
		case e.group == "keras" || e.group == "onnx" || e.group == "r-only": // traces hold none of these
		case e.name == "ggml_with_temp_ctx":
			assert.True(t, conformance.Covers(e.name+":begin") && conformance.Covers(e.name+":end"))
		default:
			assert.True(t, conformance.Covers(e.name), "the runner does not know %s", e.name)
		}
	}
}

// addSymbols notes a package's functions, methods, constants and fields, as in "ggml.Context.Add".
func addSymbols(t *testing.T, exists map[string]bool, dir string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".go") || strings.HasSuffix(entry.Name(), "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, entry.Name()), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		add := func(owner string, names ...*ast.Ident) {
			for _, name := range names {
				exists[file.Name.Name+"."+owner+name.Name] = name.IsExported()
			}
		}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				add(receiverOf(n), n.Name)
			case *ast.ValueSpec:
				add("", n.Names...)
			case *ast.TypeSpec:
				if s, ok := n.Type.(*ast.StructType); ok {
					for _, field := range s.Fields.List {
						add(n.Name.Name+".", field.Names...)
					}
				}
			default:
				return true
			}
			return false
		})
	}
}

// receiverOf returns "T." for a method of T or *T, and nothing for a function.
func receiverOf(f *ast.FuncDecl) string {
	if f.Recv == nil {
		return ""
	}
	return strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*") + "."
}
