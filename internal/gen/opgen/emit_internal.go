package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// fnFile numbers the operations.
func fnFile(fns []function) string {
	var t text
	t.line("package ops\n\n// The primitive operations, each with its operands and arguments. FnNone marks a leaf.")
	t.line("const (\nFnNone Fn = iota")
	for _, f := range fns {
		t.line("Fn%s // %s", f.goName, f.parameters())
	}
	t.line("\n// NumFns is the number of Fn values.\nNumFns\n)")
	return t.String()
}

func opFile() string {
	var t text
	t.line("package ops\n\n// The kinds of graph node.\nconst (")
	for i, name := range opNames {
		if name != "-" {
			t.line("Op%s Op = %d", camel(name), i)
		}
	}
	t.line(")\n\nvar opNames = [...]string{")
	for _, name := range opNames {
		if name != "-" {
			t.line("Op%s: %q,", camel(name), name)
		}
	}
	t.line("}")
	return t.String()
}

// specsFile holds each operation's rules. It reaches their functions through
// switches, as a call through a func value would move every Call to the heap.
func specsFile(fns []function) string {
	var t text
	t.line("package ops\n\nimport %q\n", "github.com/ggml/ggml/internal/capi")
	t.line("var specs = [NumFns]spec{\nFnNone: {name: \"None\"},")
	for _, f := range fns {
		t.line("Fn%s: {%s},", f.goName, f.spec())
	}
	t.line("}\n\nfunc checkRules(c *Call) error {")
	t.dispatch(fns, func(f function) string { return f.check }, "return %s(c)")
	t.line("return nil\n}\n\nfunc finish(c *Call, r *capi.Node) {")
	t.dispatch(fns, func(f function) string { return f.finish }, "%s(c, r)")
	t.line("}")
	return t.String()
}

func (t *text) dispatch(fns []function, target func(function) string, statement string) {
	var order []string
	cases := map[string][]string{}
	for _, f := range fns {
		name := target(f)
		if name != "" && cases[name] == nil {
			order = append(order, name)
		}
		cases[name] = append(cases[name], "Fn"+f.goName)
	}
	t.line("switch c.Fn {")
	for _, name := range order {
		t.line("case %s:\n"+statement, strings.Join(cases[name], ", "), name)
	}
	t.line("}")
}

func (f function) spec() string {
	s := fmt.Sprintf("name: %q, op: Op%s", f.goName, camel(f.op))
	if f.outOfPlace != "" {
		s += ", outOfPlace: Fn" + f.outOfPlace
	}
	var ints, floats []string
	wide := 0
	for _, a := range f.arguments {
		if a.float() {
			floats = append(floats, a.name)
		} else {
			ints = append(ints, strconv.Quote(a.name))
		}
		if a.kind == "size" {
			wide++
		}
	}
	s += field("ints", len(ints) > 0, "[]string{"+strings.Join(ints, ", ")+"}") + field("sizes", wide > 0, wide) +
		field("floats", len(floats) > 0, len(floats)) + field("empty", f.empty, true) + field("view", f.view, true)
	s += ", operands: []operand{\n"
	for _, o := range f.operands {
		s += fmt.Sprintf("{name: %q, types: %s, layout: %s", o.name, o.types, o.layout) +
			field("copied", o.copied, true) + field("optional", o.optional, true) + field("written", o.written, true) + "},\n"
	}
	return s + "}"
}

func field[T any](name string, present bool, value T) string {
	if !present {
		return ""
	}
	return fmt.Sprintf(", %s: %v", name, value)
}

// buildersFile calls ggml's builder for each operation that has one.
func buildersFile(fns []function) string {
	var t text
	t.line("// The body of build_node in build.c, by ops.Fn.")
	t.line("switch (fn) {")
	for n, f := range fns {
		if !f.view {
			t.line("    case %d: return %s;", n+1, f.cCall())
		}
	}
	t.line("}")
	return t.String()
}

func (f function) cCall() string {
	var in, args []string
	for i := range f.operands {
		in = append(in, fmt.Sprintf("t[%d]", i))
	}
	for _, a := range f.arguments {
		array := "i"
		if a.float() {
			array = "f"
		}
		args = append(args, fmt.Sprintf("%s[%d]", array, a.slot))
	}
	return strings.NewReplacer(
		"$builder", "ggml_"+f.name,
		"$inplace", strconv.FormatBool(f.outOfPlace != ""),
		"$in", strings.Join(in, ", "),
		"$args", strings.Join(args, ", "),
		"$all", strings.Join(append(in, args...), ", "),
		"$kind", "GG_CUSTOM_"+strings.ToUpper(f.name),
	).Replace(cmp.Or(f.call, "$builder(ctx, $all)"))
}
