// Command porting rewrites the generated tables of docs/porting.md: the
// differences that the conformance runner declares, exports.tsv and added.tsv.
package main

//go:generate go run . ../../../docs/porting.md

import (
	_ "embed"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/test/conformance"
)

// exportsFile has a line for each export of ggmlR 0.7.7: its name, its group, its Go
// symbols, and a note, which gives the reason if there is no symbol.
//
//go:embed exports.tsv
var exportsFile string

// addedFile is the same for the exports that 0.8.2 has besides.
//
//go:embed added.tsv
var addedFile string

type export struct {
	name, group string
	symbols     []string
	note        string
}

// exports returns those of the version that the reference data was recorded from.
func exports() []export { return parse(exportsFile) }

func allExports() []export {
	all := parse(exportsFile + addedFile)
	slices.SortStableFunc(all, func(a, b export) int { return strings.Compare(a.name, b.name) })
	return all
}

func parse(table string) (all []export) {
	for line := range strings.Lines(table) {
		var cells [4]string
		copy(cells[:], strings.Split(strings.TrimSpace(line), "\t"))
		all = append(all, export{cells[0], cells[1], strings.Fields(cells[2]), cells[3]})
	}
	return all
}

// groups lists ggmlR's groups of exports in the guide's order.
var groups = []struct{ name, title string }{
	{"context", "Contexts"},
	{"tensor", "Tensors"},
	{"op", "Ops"},
	{"const", "Constants"},
	{"graph", "Graphs"},
	{"backend", "Backends"},
	{"sched", "The scheduler"},
	{"cpu", "The CPU"},
	{"vulkan", "Vulkan"},
	{"quant", "Quantization"},
	{"gguf", "GGUF"},
	{"opt", "Opt"},
	{"log", "Logging"},
	{"ag", "ag"},
	{"keras", "Keras-like models"},
	{"onnx", "ONNX"},
	{"r-only", "Other R packages"},
}

func exportTables() string {
	var text strings.Builder
	all := allExports()
	for _, group := range groups {
		fmt.Fprintf(&text, "\n### %s\n\n| ggmlR | Go | Note |\n|---|---|---|\n", group.title)
		for _, e := range all {
			if e.group == group.name {
				fmt.Fprintf(&text, "| `%s` | %s | %s |\n", e.name, codeList(e.symbols), e.note)
			}
		}
	}
	return text.String()
}

func differenceTable() string {
	var text strings.Builder
	text.WriteString("\n| Name | ggmlR call | When | Here |\n|---|---|---|---|\n")
	for _, d := range conformance.Differences() {
		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", d.Name, codeList(d.Functions), d.Condition, d.Reason)
	}
	return text.String()
}

func codeList(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return "`" + strings.Join(names, "`, `") + "`"
}

// regenerate returns the guide with fresh text between each pair of markers.
func regenerate(guide string) (string, error) {
	const end = "\n<!-- end -->"
	for name, table := range map[string]string{"differences": differenceTable(), "exports": exportTables()} {
		begin := "<!-- " + name + ", by go generate ./internal/gen/porting -->\n"
		before, rest, _ := strings.Cut(guide, begin)
		_, after, ok := strings.Cut(rest, end)
		if !ok {
			return "", fmt.Errorf("the guide has no markers for the %s", name)
		}
		guide = before + begin + table + end + after
	}
	return guide, nil
}

func rewrite(path string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	guide, err := regenerate(string(old))
	if err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, guide)
		return err
	})
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: porting GUIDE")
	}
	if err := rewrite(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
