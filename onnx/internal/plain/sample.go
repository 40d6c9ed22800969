package plain

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
)

// sampler reads a plane of any rank between its elements.
type sampler struct {
	mode, padding string
	corners       bool // the first and last elements lie on the edges, not half a step inside
	shape         []int

	points, spare []weighted
}

// weighted is one element's part in a sample.
type weighted struct {
	at     int
	weight float64
}

// moveTo finds the elements that make up the sample at some coordinates.
func (s *sampler) moveTo(c *call, coordinates []float64) {
	s.points = append(s.points[:0], weighted{0, 1})
	for axis, x := range coordinates {
		if x = min(max(x, -array.MaxCount), array.MaxCount); math.IsNaN(x) {
			x = -array.MaxCount
		}
		first, taps := math.Floor(x), 2
		switch s.mode {
		case "nearest":
			x = math.RoundToEven(x)
			first, taps = x, 1
		case "cubic":
			first, taps = first-1, 4
		}
		s.spare = s.spare[:0]
		for k := range taps {
			distance := first + float64(k) - x
			weight := linearWeight(distance)
			if s.mode == "cubic" {
				weight = cubicWeight(distance, -0.75)
			}
			if at := s.inside(int(first)+k, s.shape[axis]); at != noElement {
				for _, p := range s.points {
					s.spare = push(s.spare, weighted{p.at*s.shape[axis] + at, p.weight * weight})
				}
			}
		}
		s.points, s.spare = s.spare, s.points
		c.tick(len(s.points))
	}
}

// inside returns the element that stands at a position, which may be outside an axis of length n.
func (s *sampler) inside(at, n int) int {
	switch {
	case at >= 0 && at < n:
		return at
	case s.padding == "zeros" || n == 0:
		return noElement
	case s.padding == "border" || n == 1:
		return min(max(at, 0), n-1)
	case s.corners:
		at = modulo(at, 2*(n-1))
		return min(at, 2*(n-1)-at)
	}
	at = modulo(at, 2*n)
	return min(at, 2*n-1-at)
}

func readSample[T array.Float](s *sampler, plane []T) (sum float64) {
	for _, p := range s.points {
		sum += p.weight * float64(plane[p.at])
	}
	return sum
}

func parseGridSample(a *attributes) resolver {
	settings := sampler{
		mode:    strings.TrimPrefix(a.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic"), "bi"),
		padding: a.choice("padding_mode", "zeros", "border", "reflection"), corners: a.flag("align_corners", false),
	}
	return direct(func(c *call) results {
		if c.in[0].Type() == array.Float64 {
			return one(sampleGrid[float64](c, settings))
		}
		return one(cast(sampleGrid[float32](c, settings), c.in[0].Type()))
	})
}

func sampleGrid[T array.Float](c *call, s sampler) *array.Array {
	shape, gridShape := c.in[0].Shape(), c.in[1].Shape()
	rank := len(shape) - 2
	need(rank > 0 && len(gridShape) == len(shape) && gridShape[0] == shape[0] && gridShape[rank+1] == rank, "the grid does not fit the input")
	s.shape = shape[2:]
	out, y := zeros[T](slices.Concat(shape[:2], gridShape[1:rank+1])...)
	x, grid, coordinates := as[T](c.in[0]), as[T](c.in[1]), make([]float64, rank)
	channels, size, places := shape[1], array.Product(s.shape), array.Product(gridShape[1:rank+1])
	for ; len(y) > 0; y, x = y[channels*places:], x[channels*size:] {
		for place := range places {
			for axis, n := range s.shape {
				v := grid[rank-1-axis] + 1
				if coordinates[axis] = float64((v*T(n) - 1) / 2); s.corners {
					coordinates[axis] = float64(v / 2 * T(n-1))
				}
			}
			s.moveTo(c, coordinates)
			for channel := range channels {
				y[channel*places+place] = T(readSample(&s, x[channel*size:]))
			}
			grid = grid[rank:]
			c.tick(channels * len(s.points))
		}
	}
	return out
}

func parseAffineGrid(a *attributes) resolver {
	corners := a.flag("align_corners", false)
	return direct(func(c *call) results {
		size := valid(c.in.ints(1))
		need(len(size) == 4 || len(size) == 5, "size must have 4 or 5 entries")
		spatial, rank := size[2:], len(size)-2
		needShape(c.in[0], "theta", size[0], rank, rank+1)
		var columns operands // of each place's coordinates, from the last axis to the first, and then of ones
		for axis, n := range slices.Backward(spatial) {
			line, data := zeros[float64](n)
			for i := range data {
				data[i] = either(corners, float64(2*i)/float64(max(n-1, 1)), float64(2*i+1)/float64(n)) - 1
			}
			columns = append(columns, c.expand(alongAxis(line, axis, rank), spatial).Reshape(array.Product(spatial), 1))
		}
		columns = append(columns, c.expand(array.Scalar(1.0), columns[0].Shape()))
		y := c.matMul(c.concat(1, columns...), c.transpose(double(c.in[0]), 0, 2, 1))
		return one(cast(y, c.in[0].Type()).Reshape(slices.Concat(size[:1], spatial, []int{rank})...))
	})
}

func parseDeformConv(a *attributes) resolver {
	settings, offsetGroups := a.conv(), a.size("offset_group", 1, 1)
	return direct(func(c *call) results {
		sameType(c.in[0], c.in[1:]...)
		m := settings.resolve(c.in[0], c.in[1], c.in.at(3))
		batch, channels, taps := m.Shape[0], c.in[0].Shape()[1], array.Product(m.Kernel)
		need(channels%offsetGroups == 0, "the channels do not make whole offset groups")
		needShape(c.in[2], "offset", append([]int{batch, count([]int{offsetGroups, taps, len(m.In)})}, m.Out...)...)
		needShape(c.in.at(4), "mask", append([]int{batch, offsetGroups * taps}, m.Out...)...)
		depth := channels / m.Groups * taps
		weights := reshape(double(c.in[1]), m.Groups, m.Shape[1]/m.Groups, depth)
		y := c.matMul(weights, reshape(deformedPatches(c, m.Window, offsetGroups), batch, m.Groups, depth, array.Product(m.Out)))
		return one(cast(c.addBias(y.Reshape(m.Shape...), c.in.at(3)), c.in[0].Type()))
	})
}

// deformedPatches returns what each tap reads, as [batch, channels, taps, places].
func deformedPatches(c *call, w Window, groups int) *array.Array {
	batch, channels, size := array.Around(c.in[0].Shape(), 1)
	rank, taps, places, each := len(w.In), array.Product(w.Kernel), array.Product(w.Out), channels/groups
	out, y := zeros[float64](batch, channels, taps, places)
	x, offsets := as[float64](c.in[0]), as[float64](c.in[2])
	mask := as[float64](c.expand(cmp.Or(c.in.at(4), array.Scalar(1.0)), append([]int{batch, groups * taps}, w.Out...)))
	s, coordinates := sampler{mode: "linear", padding: "zeros", shape: w.In}, make([]float64, rank)
	for i, factor := range mask {
		row, place := i/places, i%places
		group, tap := row/taps, row%taps // the group counts on through the batch
		for axis, o, k := rank-1, place, tap; axis >= 0; axis, o, k = axis-1, o/w.Out[axis], k/w.Kernel[axis] {
			regular := o%w.Out[axis]*w.Strides[axis] + k%w.Kernel[axis]*w.Dilations[axis] - w.Before[axis]
			coordinates[axis] = float64(regular) + offsets[(row*rank+axis)*places+place]
		}
		s.moveTo(c, coordinates)
		for channel := group * each; channel < (group+1)*each; channel++ {
			y[(channel*taps+tap)*places+place] = factor * readSample(&s, x[channel*size:])
		}
		c.tick(each)
	}
	return out
}
