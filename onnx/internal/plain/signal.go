package plain

import (
	"math"
	"math/bits"
	"math/cmplx"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
)

// largestSmallFactor is the prime factor above which gonum's transform, which is quadratic in it, is avoided.
const largestSmallFactor = 61

// newFourier returns a function that replaces n values by their discrete Fourier transform.
func newFourier(n int) func([]complex128) {
	rest := n
	for p := 2; p <= largestSmallFactor; p++ {
		for rest%p == 0 {
			rest /= p
		}
	}
	if rest > 1 {
		return newChirpFourier(n)
	}
	check(room.Check(n, 64)) // for gonum's tables
	fft := fourier.NewCmplxFFT(n)
	return func(x []complex128) { fft.Coefficients(x, x) }
}

// newChirpFourier is Bluestein's transform: a convolution with a chirp, whose length can be a power of two.
func newChirpFourier(n int) func([]complex128) {
	size := 1 << bits.Len(uint(2*n))
	chirp, filter, work, transform := alloc[complex128](n), alloc[complex128](size), alloc[complex128](size), newFourier(size)
	for k, square := 0, 0; k < n; k, square = k+1, (square+2*k+1)%(2*n) {
		chirp[k] = cmplx.Rect(1, -math.Pi*float64(square)/float64(n))
		filter[k], filter[(size-k)%size] = cmplx.Conj(chirp[k]), cmplx.Conj(chirp[k])
	}
	transform(filter)
	return func(x []complex128) {
		clear(work)
		for k, v := range x {
			work[k] = v * chirp[k]
		}
		transform(work)
		for k, v := range filter {
			work[k] = cmplx.Conj(work[k] * v)
		}
		transform(work)
		for k := range x {
			x[k] = cmplx.Conj(work[k]) * chirp[k] / complex(float64(size), 0)
		}
	}
}

// fourier transforms the last axis but one of x, cut or padded to n. The last holds real parts, and any imaginary ones.
func (c *call) fourier(x *array.Array, n int, inverse, oneSided bool) *array.Array {
	axis := x.Rank() - 2
	rows, given, parts := array.Around(x.Shape(), axis)
	need(n > 0 && (parts == 1 || parts == 2), "it takes a positive length, and a last axis of 1 or 2")
	kept, keptParts, read := n, 2, min(given, n)
	sign := either(inverse, -1, 1) // of imaginary parts: the inverse is the conjugate's transform, conjugated
	switch {
	case oneSided && inverse:
		keptParts, read = 1, min(given, n/2+1)
	case oneSided:
		kept = n/2 + 1
	}
	out, y := zeros[float64](append(x.Shape()[:axis:axis], kept, keptParts)...)
	in, line, transform, scale := as[float64](x), alloc[complex128](n), newFourier(n), either(inverse, 1/float64(n), 1)
	for row := range rows {
		clear(line)
		for k := range read {
			at := (row*given + k) * parts
			line[k] = complex(in[at], either(parts == 2, sign*in[at+parts-1], 0))
			if keptParts == 1 && k > 0 {
				line[n-k] = cmplx.Conj(line[k])
			}
		}
		transform(line)
		for k, v := range line[:kept] {
			at := (row*kept + k) * keptParts
			if y[at] = real(v) * scale; keptParts == 2 {
				y[at+1] = sign * imag(v) * scale
			}
		}
		c.tick(16 * n)
	}
	return out
}

func parseDFT(a *attributes) resolver {
	inverse, oneSided, named := a.flag("inverse", false), a.flag("onesided", false), -2
	if a.opset() < 20 {
		named = a.int("axis", 1)
	}
	return direct(func(c *call) results {
		x := c.in[0]
		axis, last := axisOf(c.in.int(2, named), x.Rank()), x.Rank()-2
		need(axis <= last, "the last axis holds the parts of a number")
		n := x.Shape()[axis]
		if inverse && oneSided {
			n = 2 * (n - 1)
		}
		y := c.fourier(c.moveAxis(x, axis, last), c.in.int(1, n), inverse, oneSided)
		return one(cast(c.moveAxis(y, last, axis), x.Type()))
	})
}

func parseSTFT(a *attributes) resolver {
	oneSided := a.flag("onesided", true)
	return direct(func(c *call) results {
		x, step, window := c.in[0], c.in.int(1, 0), c.in.at(2)
		need(x.Rank() == 2 || x.Rank() == 3, "the signal must have 3 axes")
		batch, length, parts := array.Around(x.Shape(), 1)
		n := length
		if window != nil {
			n = window.Len()
		}
		n = c.in.int(3, n)
		need(step > 0 && n > 0 && n <= length, "the frames do not fit the signal")
		needShape(window, "the window", n)
		frames := c.strided(double(x), 0, []int{batch, (length-n)/step + 1, n, parts}, []int{length * parts, min(step, length) * parts, parts, 1})
		if window != nil {
			frames = c.binary("Mul", frames, double(window).Reshape(n, 1))
		}
		return one(cast(c.fourier(frames, n, false, oneSided), x.Type()))
	})
}

// cosineWindows has the weights of the cosines of 0, 1 and 2 times the phase.
var cosineWindows = map[string][3]float64{
	"HannWindow": {0.5, -0.5}, "HammingWindow": {25.0 / 46, -21.0 / 46}, "BlackmanWindow": {0.42, -0.5, 0.08},
}

func parseCosineWindow(a *attributes) resolver {
	weights, periodic, t := cosineWindows[a.node.Op], a.flag("periodic", true), a.elementType("output_datatype", array.Float32)
	return direct(func(c *call) results {
		out, y := zeros[float64](c.in.int(0, 0))
		for i := range y {
			phase := 2 * math.Pi * float64(i) / float64(len(y)-1+int(bit(periodic)))
			y[i] = weights[0] + weights[1]*math.Cos(phase) + weights[2]*math.Cos(2*phase)
			c.tick(1)
		}
		return one(cast(out, t))
	})
}

func parseMelWeightMatrix(a *attributes) resolver {
	t := a.elementType("output_datatype", array.Float32)
	mel := func(hertz float64) float64 { return 2595 * math.Log10(1+hertz/700) }
	return direct(func(c *call) results {
		bands, length, rate, low, high := c.in.int(0, 0), c.in.int(1, 0), c.in.float(2, 0), mel(c.in.float(3, 0)), mel(c.in.float(4, 0))
		out, y := zeros[float64](length/2+1, bands)
		edge := func(i int) int { // as a row
			hertz := 700 * (math.Pow(10, (low+float64(i)*(high-low)/float64(bands+2))/2595) - 1)
			row := math.Floor(float64(length+1) * hertz / rate)
			need(row >= 0 && row < float64(length/2+1), "an edge is outside the spectrum")
			return int(row)
		}
		for band := range bands {
			left, center, right := edge(band), edge(band+1), edge(band+2)
			for row := left; row < center; row++ {
				y[row*bands+band] = float64(row-left) / float64(center-left)
			}
			for row := center + 1; row < right; row++ {
				y[row*bands+band] = float64(right-row) / float64(right-center)
			}
			y[center*bands+band] = 1
			c.tick(64)
		}
		return one(cast(out, t))
	})
}
