package main

import (
	"fmt"
	"slices"
	"strings"
)

// rootFile returns the exported op numbers and the methods of Context.
func rootFile(fns []function) string {
	var t text
	t.line("package ggml\n\nimport \"github.com/ggml/ggml/internal/ops\"\n")
	t.line("%s", exportedOpNumbers(fns))
	for _, f := range fns {
		if f.method != handWritten {
			t.line("%s", f.methodSource())
		}
	}
	return t.String()
}

func exportedOpNumbers(fns []function) string {
	var t text
	t.line("// The kinds of node that this package builds. OpNone marks a leaf.\nconst (")
	for i, name := range opNames {
		if i == 0 || slices.ContainsFunc(fns, func(f function) bool { return f.op == name }) {
			t.line("Op%s Op = %d", camel(name), i)
		}
	}
	t.line(")\n\n// The functions that an OpUnary node of this package applies.\nconst (")
	for i, name := range unaryOpNames {
		if slices.ContainsFunc(fns, func(f function) bool { return f.name == strings.ToLower(name) }) {
			t.line("UnaryOp%s UnaryOp = %d", camel(name), i)
		}
	}
	t.line(")")
	return t.String()
}

func (f function) methodSource() string {
	name, origin := f.goName, ""
	switch {
	case f.method == private:
		name = strings.ToLower(name[:1]) + name[1:]
	case f.extra:
		origin = " ggmlR has no such function."
	default:
		origin = " It is ggmlR's ggml_" + f.name + "."
	}
	var t text
	t.comment(name + " " + f.doc + origin)
	t.line("func (c *Context) %s(%s) *Tensor {", name, f.parameters())
	call := []string{"ops.Fn" + f.goName, f.argsLiteral()}
	for _, o := range f.operands {
		call = append(call, o.name)
	}
	t.line("return c.apply(%s)\n}", strings.Join(call, ", "))
	return t.String()
}

// parameters returns the method's parameter list, with repeated types merged.
func (f function) parameters() string {
	var names, types []string
	for _, o := range f.operands {
		names, types = append(names, o.name), append(types, "*Tensor")
	}
	for _, a := range f.arguments {
		names, types = append(names, a.name), append(types, strings.Replace(a.kind, "size", "int", 1))
	}
	for i := range names {
		if i == len(names)-1 || types[i] != types[i+1] {
			names[i] += " " + types[i]
		}
	}
	return strings.Join(names, ", ")
}

func (f function) argsLiteral() string {
	var ints, floats, fields []string
	for _, a := range f.arguments {
		switch a.kind {
		case "float32":
			floats = append(floats, a.name)
		case "int", "size":
			ints = append(ints, a.name)
		case "bool":
			ints = append(ints, "ops.Bool("+a.name+")")
		default:
			ints = append(ints, "int("+a.name+")")
		}
	}
	if ints != nil {
		fields = append(fields, fmt.Sprintf("Ints: ops.Ints{%s}", strings.Join(ints, ", ")))
	}
	if floats != nil {
		fields = append(fields, fmt.Sprintf("Floats: ops.Floats{%s}", strings.Join(floats, ", ")))
	}
	return "ops.Args{" + strings.Join(fields, ", ") + "}"
}
