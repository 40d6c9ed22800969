package plain

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Resize resamples some axes, each by itself. It is also Upsample.
type Resize struct {
	Mode          string // nearest, linear or cubic
	Coordinates   string // coordinate_transformation_mode
	Axes          []ResizeAxis
	Extrapolation float64
	Shape         []int
}

// ResizeAxis makes each position along an axis a weighted sum of Taps old ones.
type ResizeAxis struct {
	Axis, In, Out int
	Taps          int       // 1 for nearest
	Index         []int     // [Out, Taps], all within the axis
	Weight        []float64 // [Out, Taps]
	Outside       []uint8   // 1 where the result is Extrapolation; nil if nowhere
}

type resizeSettings struct {
	mode, coordinates, rounding, aspect string
	antialias, excludeOutside           bool
	cubic, extrapolation                float64
	axes                                []int
}

func parseResize(a *attributes) resolver {
	s := resizeSettings{mode: strings.TrimPrefix(a.choice("mode", "nearest", "linear", "bilinear", "cubic"), "bi")}
	if a.node.Op == "Upsample" || a.opset() < 11 {
		s.coordinates = "asymmetric"
		fixed := a.floats("scales")
		return func(in operands) Meaning {
			return s.resolve(in[0], nil, cmp.Or(in.at(1), array.Of(fixed, len(fixed))), nil)
		}
	}
	s.coordinates = a.choice("coordinate_transformation_mode",
		"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
	s.rounding = a.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
	s.aspect = a.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	s.antialias, s.excludeOutside = a.flag("antialias", false), a.flag("exclude_outside", false)
	s.cubic, s.extrapolation, s.axes = a.float("cubic_coeff_a", -0.75), a.float("extrapolation_value", 0), a.ints("axes")
	return func(in operands) Meaning { return s.resolve(in[0], in.given(1), in.given(2), in.ints(3)) }
}

// stretch is how one axis changes. Its numbers are float32, because the nearest
// element at a tie depends on rounding as onnxruntime and PyTorch do.
type stretch struct {
	in, out    int
	scale      float32
	start, end float32 // of the region of interest
}

func (s resizeSettings) resolve(x, region, scales *array.Array, sizes []int) Resize {
	axes := axesOf(s.axes, x.Rank())
	stretches := s.stretches(array.Permuted(x.Shape(), axes), scales, sizes)
	crops := s.coordinates == "tf_crop_and_resize"
	m := Resize{Mode: s.mode, Coordinates: s.coordinates, Extrapolation: s.extrapolation, Shape: slices.Clone(x.Shape())}
	for i, axis := range axes {
		m.Shape[axis] = stretches[i].out
	}
	valid(m.Shape)
	for i, st := range stretches {
		if st.end = 1; crops && region != nil {
			needShape(region, "roi", 2*len(axes))
			st.start, st.end = as[float32](region)[i], as[float32](region)[len(axes)+i]
		}
		if st.out != st.in || st.scale != 1 && st.in > 0 || st.start != 0 || st.end != 1 {
			need(st.in > 0 || st.out == 0, "an empty axis cannot grow")
			m.Axes = append(m.Axes, s.resample(axes[i], st))
		}
	}
	return m
}

func (s resizeSettings) stretches(lengths []int, scales *array.Array, sizes []int) []stretch {
	stretches := make([]stretch, len(lengths))
	if len(sizes) == 0 {
		need(scales != nil && scales.Len() == len(lengths), "it needs a scale or a size for each axis")
		for i, scale := range as[float32](scales) {
			need(scale > 0 && scale <= maxSetting, "a scale is not positive, or too large")
			out := lengths[i]
			if scale != 1 {
				out = int(min(scale*float32(out), 2*array.MaxCount))
			}
			stretches[i] = stretch{in: lengths[i], out: out, scale: scale}
		}
		return stretches
	}
	need(len(valid(sizes)) == len(lengths) && scales == nil, "it needs either a scale or a size for each axis")
	ratios := make([]float32, len(lengths))
	for i, n := range lengths {
		ratios[i] = float32(sizes[i]) / float32(max(n, 1))
		stretches[i] = stretch{in: n, out: sizes[i], scale: ratios[i]}
	}
	if s.aspect != "stretch" {
		scale := slices.Max(ratios)
		if s.aspect == "not_larger" {
			scale = slices.Min(ratios)
		}
		for i, n := range lengths {
			stretches[i].scale, stretches[i].out = scale, int(min(math.Round(float64(scale*float32(n))), 2*array.MaxCount))
		}
	}
	return stretches
}

// source returns the coordinate in the old axis of a position in the new one.
func source[T array.Float](mode string, st stretch, position int) T {
	x, in, out, scale := T(position), T(st.in), T(st.out), T(st.scale)
	switch mode {
	case "asymmetric":
		return x / scale
	case "tf_half_pixel_for_nn":
		return (x + 0.5) / scale
	case "align_corners":
		return x * (in - 1) / max(out-1, 1)
	case "half_pixel_symmetric":
		return in/2*(1-out/(scale*in)) + (x+0.5)/scale - 0.5
	case "tf_crop_and_resize":
		if st.out == 1 {
			return T(st.start+st.end) / 2 * (in - 1)
		}
		return T(st.start)*(in-1) + x*T(st.end-st.start)*(in-1)/(out-1)
	case "pytorch_half_pixel":
		if st.out == 1 {
			return 0
		}
	}
	return (x+0.5)/scale - 0.5
}

// nearest rounds a coordinate. Before opset 11 there was no choice: shrinking rounded up.
func (s resizeSettings) nearest(x float64, scale float32) float64 {
	switch {
	case s.rounding == "round_prefer_floor":
		return math.Ceil(x - 0.5)
	case s.rounding == "round_prefer_ceil":
		return math.Floor(x + 0.5)
	case s.rounding == "ceil" || s.rounding == "" && scale < 1:
		return math.Ceil(x)
	}
	return math.Floor(x)
}

// cubicWeight is Keys's kernel at a distance.
func cubicWeight(distance, a float64) float64 {
	switch x := math.Abs(distance); {
	case x <= 1:
		return ((a+2)*x-(a+3))*x*x + 1
	case x < 2:
		return a * (((x-5)*x+8)*x - 4)
	}
	return 0
}

func linearWeight(distance float64) float64 { return max(1-math.Abs(distance), 0) }

func (s resizeSettings) resample(axis int, st stretch) ResizeAxis {
	r := ResizeAxis{Axis: axis, In: st.in, Out: st.out, Taps: 1}
	squeeze := 1.0 // of distances, which widens the kernel
	if s.antialias && st.out > 0 {
		squeeze = min(float64(st.scale), 1)
	}
	if s.mode != "nearest" {
		r.Taps = 2 * int(math.Ceil(either(s.mode == "cubic", 2, 1)/squeeze))
	}
	r.Index, r.Weight = alloc[int](r.Out, r.Taps), alloc[float64](r.Out, r.Taps)
	for o := range r.Out {
		x := float64(source[float32](s.coordinates, st, o))
		index, weight := r.Index[o*r.Taps:][:r.Taps], r.Weight[o*r.Taps:][:r.Taps]
		switch inside := x >= 0 && x <= float64(st.in-1); {
		case !inside && s.coordinates == "tf_crop_and_resize":
			if r.Outside == nil {
				r.Outside = alloc[uint8](r.Out)
			}
			r.Outside[o] = 1
		case s.mode == "nearest":
			index[0], weight[0] = min(max(int(s.nearest(x, st.scale)), 0), st.in-1), 1
		default:
			s.weigh(index, weight, source[float64](s.coordinates, st, o), squeeze, st.in)
		}
	}
	return r
}

// weigh fills in the taps around the coordinate x of an axis of length n.
func (s resizeSettings) weigh(index []int, weight []float64, x, squeeze float64, n int) {
	first, sum := int(math.Floor(x))-len(index)/2+1, 0.0
	for k := range index {
		at := first + k
		index[k] = min(max(at, 0), n-1)
		switch distance := (float64(at) - x) * squeeze; {
		case s.excludeOutside && at != index[k]:
		case s.mode == "cubic":
			weight[k] = cubicWeight(distance, s.cubic)
		default:
			weight[k] = linearWeight(distance)
		}
		sum += weight[k]
	}
	scaleBy(weight, weight, 1/sum)
}

func (m Resize) run(c *call) results {
	y, t := c.in[0], c.in[0].Type()
	for _, r := range m.Axes {
		if m.Mode == "nearest" {
			y = c.take(y, r.Axis, r.Index, nil)
		} else {
			y = r.blend(c, y)
		}
	}
	if y.Type() != t && t.IsInteger() {
		least, most := bounds(t)
		y = c.apply(func(v float64) float64 { return min(max(math.RoundToEven(v), least), most) }, y)
	}
	y = cast(y, t)
	for _, r := range m.Axes {
		if r.Outside != nil {
			y = c.where(alongAxis(array.Of(r.Outside, r.Out), r.Axis, y.Rank()), constant(m.Extrapolation, t), y)
		}
	}
	return one(y)
}

// blend resamples one axis, in float64.
func (r ResizeAxis) blend(c *call, input *array.Array) *array.Array {
	out, y := zeros[float64](array.With(input.Shape(), r.Axis, r.Out)...)
	_, _, inner := array.Around(input.Shape(), r.Axis)
	for x := as[float64](input); len(y) > 0; x = x[r.In*inner:] {
		for o := range r.Out {
			for k := o * r.Taps; k < (o+1)*r.Taps; k++ {
				if r.Weight[k] != 0 {
					addScaled(y[:inner], x[r.Index[k]*inner:], r.Weight[k])
				}
			}
			y = y[inner:]
			c.tick(inner * r.Taps)
		}
	}
	return out
}
