// Package apicheck holds the exported API to its record in api.txt.
package apicheck

import (
	"flag"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/test/testenv"
)

var record = flag.Bool("record", false, "add new exported names to api.txt")

func TestAPIMatchesItsRecord(t *testing.T) {
	path := filepath.Join(testenv.Root(t), "api.txt")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	present := exportedAPI(t)

	require.Empty(t, without(recorded, present), "programs written against these would break")
	if *record {
		require.NoError(t, atomicfile.Write(path, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, strings.Join(present, "\n"))
			return err
		}))
		return
	}
	assert.Empty(t, without(present, recorded), `these are new: if they are to be kept for good, run "make api"`)
}

func TestWhatWouldBreakAProgramLosesALine(t *testing.T) {
	api := func(declarations string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", "package p; "+declarations, 0)
		require.NoError(t, err)
		pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return describe(pkg.Scope().Lookup("T"))
	}
	for _, change := range []struct {
		before, after string
		breaks        bool
	}{
		{"type T interface{ A() }", "type T interface{ A(); B() }", true},
		{"type T interface{ A() }", "type T interface{ A(); b() }", true},
		{"type T struct{ A int }", "type T struct{ A int; B []int }", true},
		{"type T struct{ a int }; func (T) M() {}", "type T struct{ a map[int]int }; func (T) M() {}", true},
		{"type T struct{ A int }", "type T struct{ A, B int }", false},
		{"type T struct{ a int }; func (*T) M() {}", "type T struct{ a []int }; func (*T) M() {}", false},
	} {
		assert.Equal(t, change.breaks, len(without(api(change.before), api(change.after))) > 0, change.after)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// exportedAPI returns a line for each thing that an importer can name.
func exportedAPI(t *testing.T) (lines []string) {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Export}}{{end}}`, "./...")
	list.Dir, list.Stderr = testenv.Root(t), os.Stderr
	out, err := list.Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(path, "/internal/") || strings.Contains(path, "/examples/") {
			continue
		}
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(archive) }).Import(path)
		require.NoError(t, err)
		prefix := strings.TrimPrefix(path, "github.com/ggml/") + ": "
		for _, name := range pkg.Scope().Names() {
			for _, entry := range describe(pkg.Scope().Lookup(name)) {
				lines = append(lines, prefix+entry)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	name, pkg := object.Name(), object.Pkg()
	switch o := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", name, typeText(o.Type(), pkg), o.Val().ExactString())}
	case *types.Var:
		return []string{fmt.Sprintf("var %s %s", name, typeText(o.Type(), pkg))}
	case *types.Func:
		return []string{"func " + name + signatureText(o.Signature(), pkg)}
	}
	return describeType(name, object.Type(), pkg)
}

func describeType(name string, t types.Type, pkg *types.Package) []string {
	var lines []string
	switch u := t.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, "type "+name+" struct")
		if isValue(t, u) && types.Comparable(t) {
			lines = append(lines, "type "+name+" comparable")
		}
		for field := range u.Fields() {
			if field.Exported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", name, field.Name(), typeText(field.Type(), pkg)))
			}
		}
	case *types.Interface:
		// One line for the whole, since a new method breaks those who implement it.
		var methods []string
		for m := range u.Methods() {
			if !m.Exported() {
				return []string{"type " + name + " sealed interface"}
			}
			methods = append(methods, m.Name()+signatureText(m.Signature(), pkg))
		}
		if !u.IsMethodSet() {
			return []string{"type " + name + " " + typeText(u, pkg)}
		}
		return []string{fmt.Sprintf("type %s interface{%s}", name, strings.Join(methods, "; "))}
	default:
		lines = append(lines, "type "+name+" "+typeText(u, pkg))
	}
	onValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f, ok := m.Obj().(*types.Func); ok && f.Exported() {
			receiver := "*" + name
			if onValue.Lookup(pkg, f.Name()) != nil {
				receiver = name
			}
			lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, f.Name(), signatureText(f.Signature(), pkg)))
		}
	}
	return lines
}

// isValue reports whether programs hold a struct itself, and so may compare it, rather than a pointer to it.
func isValue(t types.Type, fields *types.Struct) bool {
	hidden := slices.ContainsFunc(slices.Collect(fields.Fields()), func(f *types.Var) bool { return !f.Exported() })
	return !hidden || types.NewMethodSet(t).Len() > 0
}

// signatureText leaves out the names of parameters, which are free to change.
func signatureText(s *types.Signature, pkg *types.Package) string {
	list := func(vars *types.Tuple, variadic bool) string {
		var texts []string
		for v := range vars.Variables() {
			texts = append(texts, typeText(v.Type(), pkg))
		}
		if last := len(texts) - 1; variadic {
			texts[last] = "..." + strings.TrimPrefix(texts[last], "[]")
		}
		return "(" + strings.Join(texts, ", ") + ")"
	}
	text := list(s.Params(), s.Variadic())
	if s.Results().Len() > 0 {
		text += " " + list(s.Results(), false)
	}
	var generic []string
	for p := range s.TypeParams().TypeParams() {
		generic = append(generic, p.Obj().Name()+" "+typeText(p.Constraint(), pkg))
	}
	if generic != nil {
		text = "[" + strings.Join(generic, ", ") + "]" + text
	}
	return text
}

func typeText(t types.Type, pkg *types.Package) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + signatureText(s, pkg)
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		return other.Name()
	})
}
