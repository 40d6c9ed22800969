package onnx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

// Info is what a model declares of an input or an output.
type Info struct {
	Name  string
	Type  Type     // 0 if it is not declared
	Shape []int    // -1 for a dynamic axis; nil if not even the rank is declared
	Axes  []string // the name of each axis, such as "batch", or ""
}

func infosOf(ports []ir.Port) []Info {
	infos := make([]Info, len(ports))
	for i, port := range ports {
		infos[i] = Info{Name: port.Name, Type: Type(port.Type)}
		if port.Shape != nil {
			infos[i].Shape, infos[i].Axes = make([]int, len(port.Shape)), make([]string, len(port.Shape))
		}
		for axis, dim := range port.Shape {
			infos[i].Shape[axis], infos[i].Axes[axis] = dim.Len, dim.Name
		}
	}
	return infos
}

func cloneInfos(infos []Info) []Info {
	clones := make([]Info, len(infos))
	for i, info := range infos {
		clones[i] = Info{info.Name, info.Type, slices.Clone(info.Shape), slices.Clone(info.Axes)}
	}
	return clones
}

// String returns the name, type and shape, as in "image float32[batch 3 ? ?]".
func (info Info) String() string { return terminal.Name(info.Name) + " " + info.declaration() }

func (info Info) declaration() string {
	if info.Shape == nil {
		return info.Type.String() + "[...]"
	}
	axes := make([]string, len(info.Shape))
	for i, n := range info.Shape {
		switch {
		case n >= 0:
			axes[i] = strconv.Itoa(n)
		case i < len(info.Axes) && info.Axes[i] != "":
			axes[i] = terminal.Name(info.Axes[i])
		default:
			axes[i] = "?"
		}
	}
	return fmt.Sprintf("%v%v", info.Type, axes)
}

// fits reports whether the declaration allows a shape.
func (info Info) fits(shape []int) bool {
	return info.Shape == nil || slices.EqualFunc(info.Shape, shape, func(want, got int) bool { return want < 0 || want == got })
}

// accept returns v as the input that info describes.
func (info Info) accept(v *Value) (*array.Array, error) {
	if v.isNil() {
		return nil, fault.New(fault.ErrShape, "input %q is missing, and must be %s", info.Name, info.declaration())
	}
	t, kind := cmp.Or(array.Type(info.Type), v.array.Type()), fault.ErrShape
	if v.array.Type() != t && (v.Type() != Float32 || !t.IsHalf()) {
		kind = fault.ErrType
	} else if info.fits(v.array.Shape()) {
		return array.Cast(v.array, t)
	}
	return nil, fault.New(kind, "input %q is %v, and must be %s", info.Name, v, info.declaration())
}
