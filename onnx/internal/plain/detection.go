package plain

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// box is a rectangle with its corners in order.
type box struct{ y0, x0, y1, x1, area float32 }

func boxOf(v []float32, centered bool) box {
	b := box{y0: min(v[0], v[2]), x0: min(v[1], v[3]), y1: max(v[0], v[2]), x1: max(v[1], v[3])}
	if centered {
		b = box{y0: v[1] - v[3]/2, x0: v[0] - v[2]/2, y1: v[1] + v[3]/2, x1: v[0] + v[2]/2}
	}
	b.area = (b.y1 - b.y0) * (b.x1 - b.x0)
	return b
}

// overlapsAny reports whether b's intersection over union with one of the others is above a threshold.
func (b box) overlapsAny(others []box, threshold float32) bool {
	for i := range others {
		o := &others[i]
		if o.x0 >= b.x1 || o.x1 <= b.x0 || o.y0 >= b.y1 || o.y1 <= b.y0 {
			continue
		}
		shared := float32((min(b.x1, o.x1) - max(b.x0, o.x0)) * (min(b.y1, o.y1) - max(b.y0, o.y0)))
		if shared/(b.area+o.area-shared) > threshold {
			return true
		}
	}
	return false
}

func parseNonMaxSuppression(a *attributes) resolver {
	centered := a.flag("center_point_box", false)
	return direct(func(c *call) results {
		need(c.in[1].Rank() == 3, "the scores must have 3 axes")
		batch, classes, n := array.Around(c.in[1].Shape(), 1)
		needShape(c.in[0], "the boxes", batch, n, 4)
		corners, scores := as[float32](c.in[0]), as[float32](c.in[1])
		limit, overlap, floor := c.in.int(2, 0), float32(c.in.float(3, 0)), float32(c.in.float(4, math.Inf(-1)))
		var selected []int64
		order, kept := alloc[int](n), alloc[box](n)
		for list := 0; list*n < len(scores); list++ {
			item, score := list/classes, scores[list*n:][:n]
			order, kept = order[:0], kept[:0]
			for i, s := range score {
				if s > floor || c.in.at(4) == nil {
					order = append(order, i)
				}
			}
			slices.SortFunc(order, func(i, j int) int {
				c.tick(1)
				return cmp.Or(cmp.Compare(score[j], score[i]), i-j)
			})
			for _, i := range order {
				if len(kept) >= limit {
					break
				}
				if b := boxOf(corners[(item*n+i)*4:], centered); !b.overlapsAny(kept, overlap) {
					kept, selected = append(kept, b), push(selected, int64(item), int64(list%classes), int64(i))
				}
				c.tick(len(kept))
			}
			c.tick(n)
		}
		return one(array.Of(selected, len(selected)/3, 3))
	})
}

// roiAlign samples each region on a regular grid, and pools the samples of each bin.
type roiAlign struct {
	bins          [2]int // down and across
	samples       int    // along each axis of a bin; 0 for about one a pixel
	scale         float32
	half, largest bool
}

func parseRoiAlign(a *attributes) resolver {
	r := roiAlign{
		bins: [2]int{a.size("output_height", 1, 1), a.size("output_width", 1, 1)}, samples: max(a.size("sampling_ratio", -1, 0), 0),
		scale: float32(a.float("spatial_scale", 1)), largest: a.choice("mode", "avg", "max") == "max",
	}
	r.half = a.opset() >= 16 && a.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
	return direct(func(c *call) results {
		if c.in[0].Type() == array.Float64 {
			return one(alignRegions[float64](c, r))
		}
		return one(cast(alignRegions[float32](c, r), c.in[0].Type()))
	})
}

// between is a point on an axis, as two neighbours and their weights.
type between[T any] struct {
	at     [2]int
	weight [2]T
}

// samplesAlong returns the samples of each bin along one axis of length n, for a region from start to end.
func samplesAlong[T array.Float](r roiAlign, axis, n int, start, end T) (points []between[T], perBin int) {
	start, end = start*T(r.scale), end*T(r.scale)
	length := max(end-start, 1)
	if r.half {
		start, end = start-0.5, end-0.5
		length = end - start
	}
	bin := length / T(r.bins[axis])
	need(!math.IsNaN(float64(bin)), "a region is not finite")
	perBin = cmp.Or(r.samples, int(min(max(math.Ceil(float64(bin)), 0), array.MaxCount)))
	points = alloc[between[T]](r.bins[axis], perBin)
	for i := range points {
		if x := start + T(i/perBin)*bin + (T(i%perBin)+0.5)*bin/T(perBin); x >= -1 && x <= T(n) {
			x = min(max(x, 0), T(n-1))
			low := min(int(x), n-1)
			points[i] = between[T]{[2]int{low, min(low+1, n-1)}, [2]T{1 - (x - T(low)), x - T(low)}}
		}
	}
	return points, perBin
}

func alignRegions[T array.Float](c *call, r roiAlign) *array.Array {
	batch, channels, height, width := imageAxes(c.in[0])
	items := c.in.positions(2, batch)
	needShape(c.in[1], "rois", len(items), 4)
	out, y := zeros[T](len(items), channels, r.bins[0], r.bins[1])
	if out.Len() == 0 || c.in[0].Len() == 0 {
		return out
	}
	x, regions := as[T](c.in[0]), as[T](c.in[1])
	for i, item := range items {
		rows, down := samplesAlong(r, 0, height, regions[4*i+1], regions[4*i+3])
		columns, across := samplesAlong(r, 1, width, regions[4*i], regions[4*i+2])
		perBin := count([]int{4, down, across})
		corners := alloc[corner[T]](r.bins[0], r.bins[1], perBin)[:0]
		for bin := range r.bins[0] * r.bins[1] {
			for _, v := range rows[bin/r.bins[1]*down:][:down] {
				for _, h := range columns[bin%r.bins[1]*across:][:across] {
					for k := range 4 {
						corners = append(corners, corner[T]{v.at[k/2]*width + h.at[k%2], v.weight[k/2] * h.weight[k%2]})
					}
				}
				c.tick(across)
			}
		}
		for channel := range channels {
			poolBins(y[(i*channels+channel)*r.bins[0]*r.bins[1]:], x[(item*channels+channel)*height*width:], corners, perBin, r.largest)
			c.tick(len(corners))
		}
	}
	return out
}

// corner is one of the four pixels around a sample.
type corner[T any] struct {
	at     int
	weight T
}

// poolBins finds the mean of each bin's samples or, as ONNX defines the largest, their largest weighted corner.
func poolBins[T array.Float](y, plane []T, corners []corner[T], perBin int, largest bool) {
	for bin := 0; len(corners) > 0; bin, corners = bin+1, corners[perBin:] {
		if largest {
			y[bin] = T(math.Inf(-1))
			for _, p := range corners[:perBin] {
				y[bin] = max(y[bin], p.weight*plane[p.at])
			}
			continue
		}
		var sum T
		for p := corners[:perBin]; len(p) >= 4; p = p[4:] {
			sum += p[0].weight*plane[p[0].at] + p[1].weight*plane[p[1].at] + p[2].weight*plane[p[2].at] + p[3].weight*plane[p[3].at]
		}
		y[bin] = sum / T(perBin/4)
	}
}

func parseMaxRoiPool(a *attributes) resolver {
	bins, scale := a.sizes("pooled_shape", 1), float32(a.float("spatial_scale", 1))
	if len(bins) != 2 {
		failf(proto.ErrFormat, "pooled_shape must have 2 entries")
	}
	// span returns the pixels of a bin, along an axis of length n.
	span := func(start, end float32, bin, bins, n int) (from, to int) {
		pixel := func(x float32) int { return int(min(max(math.Round(float64(x*scale)), -maxSetting), maxSetting)) }
		first := pixel(start)
		size := float32(max(pixel(end)-first+1, 1)) / float32(bins)
		from, to = first+int(float32(bin)*size), first+int(math.Ceil(float64(float32(bin+1)*size)))
		return min(max(from, 0), n), min(max(to, 0), n)
	}
	return direct(func(c *call) results {
		batch, channels, height, width := imageAxes(c.in[0])
		x, regions := as[float64](c.in[0]), as[float32](c.in[1])
		needShape(c.in[1], "rois", len(regions)/5, 5)
		out, y := zeros[float64](len(regions)/5, channels, bins[0], bins[1])
		for i := range y {
			plane := i / (bins[0] * bins[1])
			region := regions[plane/channels*5:]
			pixels := x[(indexOf(int(region[0]), batch)*channels+plane%channels)*height*width:]
			top, bottom := span(region[2], region[4], i/bins[1]%bins[0], bins[0], height)
			left, right := span(region[1], region[3], i%bins[1], bins[1], width)
			for row := top; row < bottom && left < right; row++ {
				if best := slices.Max(pixels[row*width+left : row*width+right]); row == top || best > y[i] {
					y[i] = best
				}
				c.tick(right - left)
			}
		}
		return one(cast(out, c.in[0].Type()))
	})
}
