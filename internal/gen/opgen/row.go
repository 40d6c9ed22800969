package main

import (
	"fmt"
	"slices"
	"strings"
)

// A row describes one primitive operation.
type row struct {
	name string // ggml's builder, without "ggml_"
	op   string // the node's ggml_op, where it is not name in capitals

	// in lists the operands as "name types layout", with the type sets and
	// layouts of package ops. An operand without a layout may have any. A wrong
	// layout is refused where ggml asserts on it; "~" marks one that is mended
	// by a copy. "?" after a name makes the operand optional, and "!" says that
	// the operation writes to it.
	in string

	// args lists the scalar arguments as in a Go signature. The type "size" is
	// an int that need not fit 32 bits.
	args string

	check  string // the function of package ops that has the remaining rules
	finish string // the function of package ops that completes the Result
	call   string // the C expression that builds the node, where it is not ggml_<name>(ctx, operands, args)

	doc     string // completes "Name ..."
	method  visibility
	extra   bool // ggmlR has no such function
	inplace form // whether there is also an in-place form
	empty   bool // an empty operand can give a result that is not empty
	view    bool // nothing is computed, and finish makes the node in Go
	custom  bool // a node of custom_op.h
}

type visibility int

const (
	exported visibility = iota
	private
	handWritten
)

type form int

const (
	noForm form = iota
	ggmlRForm
	extraForm
	handWrittenForm
)

type operand struct {
	name, types, layout       string
	optional, written, copied bool
}

type argument struct {
	name, kind string
	slot       int // index into Args.Ints or Args.Floats
}

// A function is a row, or its in-place form, parsed.
type function struct {
	row
	goName     string
	outOfPlace string // the Go name of the row that this is the in-place form of
	operands   []operand
	arguments  []argument
}

var initialisms = []string{"rms", "id", "sgd", "csr", "sddmm", "1d", "2d", "3d", "4d"}

// camel applies the naming rule to a C name without its prefix.
func camel(name string) string {
	words := strings.Split(strings.ToLower(name), "_")
	for i, w := range words {
		if slices.Contains(initialisms, w) {
			words[i] = strings.ToUpper(w)
		} else {
			words[i] = strings.ToUpper(w[:1]) + w[1:]
		}
	}
	return strings.NewReplacer("Adamw", "AdamW", "Spmm", "SpMM").Replace(strings.Join(words, ""))
}

func items(list string) [][]string {
	var out [][]string
	for item := range strings.SplitSeq(list, ",") {
		if fields := strings.Fields(item); len(fields) > 0 {
			out = append(out, fields)
		}
	}
	return out
}

func parseOperands(list string) []operand {
	var out []operand
	for _, f := range items(list) {
		f = append(f, "strided")
		out = append(out, operand{
			name: strings.TrimRight(f[0], "?!"), types: f[1], layout: strings.TrimPrefix(f[2], "~"),
			optional: strings.HasSuffix(f[0], "?"), written: strings.HasSuffix(f[0], "!"), copied: f[2][0] == '~',
		})
	}
	return out
}

func parseArguments(list string) []argument {
	fields := items(list)
	out := make([]argument, len(fields))
	kind := ""
	for i, f := range slices.Backward(fields) {
		if len(f) > 1 {
			kind = f[1]
		}
		out[i] = argument{name: f[0], kind: kind}
	}
	used := map[bool]int{}
	for i := range out {
		out[i].slot = used[out[i].float()]
		used[out[i].float()]++
	}
	return out
}

func (a argument) float() bool { return a.kind == "float32" }

func (r row) parse() function {
	switch {
	case r.custom:
		r.op = "CUSTOM"
	case r.op == "":
		r.op = strings.ToUpper(r.name)
	}
	return function{row: r, goName: camel(r.name), operands: parseOperands(r.in), arguments: parseArguments(r.args)}
}

// inplaceForm derives the function that stores f's result in its first operand.
func (f function) inplaceForm() function {
	g := f
	g.outOfPlace = f.goName
	g.name += "_inplace"
	g.goName += "Inplace"
	g.operands = slices.Clone(f.operands)
	g.operands[0].written = true
	g.doc = fmt.Sprintf("is [Context.%s] with the result stored in %s, of which it returns a view.", f.goName, f.operands[0].name)
	g.extra = f.inplace == extraForm
	if f.inplace == handWrittenForm {
		g.method = handWritten
	}
	return g
}

// functions returns every primitive operation, in the order of their numbers from 1.
func functions() []function {
	var out []function
	for _, r := range table {
		f := r.parse()
		out = append(out, f)
		if r.inplace != noForm {
			out = append(out, f.inplaceForm())
		}
	}
	return out
}
