package ref64

import "math"

// Sigmoid is the logistic function.
func Sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// Relu is max(x, 0).
func Relu(x float64) float64 { return max(x, 0) }

// Silu is x * sigmoid(x).
func Silu(x float64) float64 { return x * Sigmoid(x) }

// Gelu is the tanh approximation of GeluErf.
func Gelu(x float64) float64 {
	return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}

// GeluErf is x times the normal distribution function.
func GeluErf(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) }

// GeluQuick is the sigmoid approximation of GeluErf.
func GeluQuick(x float64) float64 { return x * Sigmoid(1.702*x) }

// GroupNorm normalises each sample over runs of size channels.
func (t T) GroupNorm(size int, eps float64) T {
	plane := t.Ne[0] * t.Ne[1]
	return New(t.Ne, func(i Index) float64 {
		first := i[2] / size * size
		group := t.View(Shape(plane*min(size, t.Ne[2]-first)), Index{1}, (i[3]*t.Ne[2]+first)*plane)
		return group.Norm(eps).Data[(i[2]-first)*plane+i[1]*t.Ne[0]+i[0]]
	})
}

// Window is the geometry of a convolution or a pooling, by axis.
type Window struct{ Stride, Pad, Dilation [2]int }

func (w Window) outputs(in Index, k0, k1 int) Index {
	for d, k := range [2]int{k0, k1} {
		in[d] = (in[d]+2*w.Pad[d]-w.Dilation[d]*(k-1)-1)/w.Stride[d] + 1
	}
	return in
}

func (w Window) source(out Index, k0, k1 int) Index {
	for d, k := range [2]int{k0, k1} {
		out[d] = out[d]*w.Stride[d] - w.Pad[d] + k*w.Dilation[d]
	}
	return out
}

// Conv2D correlates the images t (w,h,ic,n) with kernel (kw,kh,ic,oc).
func (t T) Conv2D(kernel T, w Window) T {
	return New(With(w.outputs(t.Ne, kernel.Ne[0], kernel.Ne[1]), 2, kernel.Ne[3]), func(i Index) float64 {
		return New(With(kernel.Ne, 3, 1), func(k Index) float64 {
			return kernel.At(With(k, 3, i[2])) * t.AtOrZero(With(w.source(i, k[0], k[1]), 2, k[2]))
		}).Total()
	})
}

// Pool2D reduces the elements of each k0 by k1 window that lie inside t.
func (t T) Pool2D(k0, k1 int, w Window, reduce func([]float64) float64) T {
	return New(w.outputs(t.Ne, k0, k1), func(i Index) float64 {
		var inside []float64
		for k := range k0 * k1 {
			if at := w.source(i, k%k0, k/k0); t.Inside(at) {
				inside = append(inside, t.At(at))
			}
		}
		return reduce(inside)
	})
}

// Interpolate enlarges dimension dim by factor, weighting the samples around
// each position by their distance from it, and repeating the edge samples.
func (t T) Interpolate(dim, factor int, weight func(distance float64) float64) T {
	return New(With(t.Ne, dim, t.Ne[dim]*factor), func(i Index) float64 {
		at := (float64(i[dim])+0.5)/float64(factor) - 0.5
		return Sum(4, func(k int) float64 {
			j := int(math.Floor(at)) - 1 + k
			if w := weight(math.Abs(at - float64(j))); w != 0 {
				return w * t.At(With(i, dim, min(max(j, 0), t.Ne[dim]-1)))
			}
			return 0
		})
	})
}

// Rope rotates pairs among the first dims elements of each row by
// angle(token, pair). A pair is two neighbours, or with halves, two elements
// that lie dims/2 apart.
func (t T) Rope(dims int, halves bool, angle func(token, pair int) float64) T {
	return New(t.Ne, func(i Index) float64 {
		if i[0] >= dims {
			return t.At(i)
		}
		pair, first, second := i[0]/2, i[0]&^1, i[0]|1
		if halves {
			pair = i[0] % (dims / 2)
			first, second = pair, pair+dims/2
		}
		z := complex(t.At(With(i, 0, first)), t.At(With(i, 0, second)))
		sin, cos := math.Sincos(angle(i[2], pair))
		if z *= complex(cos, sin); i[0] == first {
			return real(z)
		}
		return imag(z)
	})
}

// AlibiSlopes returns the slopes of Press, Smith and Lewis as (1,1,heads).
func AlibiSlopes(heads int, maxBias float64) T {
	n := math.Exp2(math.Floor(math.Log2(float64(heads))))
	return New(Shape(1, 1, heads), func(i Index) float64 {
		if h := float64(i[2]); h >= n {
			return math.Exp2(-maxBias / (2 * n) * (2*(h-n) + 1))
		}
		return math.Exp2(-maxBias / n * float64(i[2]+1))
	})
}
