// Package quant converts between float32 and ggml's block formats. It keeps
// from ggml's quantizers the input that they would overrun, abort on or turn
// into infinities, and spreads the rows over the processors.
package quant

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// pieceLen is about how many values one goroutine converts at a time.
const pieceLen = 1 << 15

// Encode quantizes the first rows*cols values of src. weights is nil or holds
// the importance of each column.
func Encode(t capi.Type, src []float32, rows, cols int, weights []float32) ([]byte, error) {
	if err := checkShape(t, rows, cols); err != nil {
		return nil, err
	}
	if !t.Quantized() && t != capi.F32 && t != capi.F16 && t != capi.BF16 {
		return nil, fault.New(fault.ErrType, "cannot quantize to %s", t)
	}
	weights, err := safeWeights(t, weights, cols)
	if err != nil {
		return nil, err
	}
	// ggml keeps these two formats for intermediate values, and out of ggml_quantize_chunk.
	reference := t == capi.Q8_1 || t == capi.Q8_K
	return encode(t, reference, src, rows, cols, weights)
}

// EncodeReference quantizes the first n values of src with t's reference quantizer.
func EncodeReference(t capi.Type, src []float32, n int) ([]byte, error) {
	if err := checkShape(t, 1, n); err != nil {
		return nil, err
	}
	if !t.HasReference() {
		return nil, fault.New(fault.ErrType, "%s has no reference quantizer; call Quantize", t)
	}
	return encode(t, true, src, n/t.BlockLen(), t.BlockLen(), nil)
}

func encode(t capi.Type, reference bool, src []float32, rows, cols int, weights []float32) ([]byte, error) {
	if len(src) < rows*cols {
		return nil, fault.New(fault.ErrShape, "got %d values, need %d", len(src), rows*cols)
	}
	rowSize := t.RowSize(cols)
	dst, err := room.Make[byte](rows, rowSize)
	if err != nil {
		return nil, err
	}
	own := accel.EncoderOf(int32(t))
	err = inPieces(rows, cols, func(from, to int) error {
		in, out := src[from*cols:to*cols], dst[from*rowSize:to*rowSize]
		in, peak, err := safeValues(t, in, from*cols)
		if err != nil {
			return err
		}
		if own != nil && !reference && weights == nil {
			own(out, in)
		} else if err := capi.Quantize(t, reference, out, in, cols, weights); err != nil {
			return err
		}
		return checkScales(t, out, len(in), peak)
	})
	if err != nil {
		return nil, err
	}
	return dst, nil
}

// CheckEncoded says why the start of src cannot be decoded as n values of type t.
func CheckEncoded(t capi.Type, src []byte, n int) error {
	if err := checkShape(t, 1, n); err != nil {
		return err
	}
	if t != capi.F32 && !t.HasDecoder() {
		return fault.New(fault.ErrType, "cannot dequantize %s", t)
	}
	if need := t.RowSize(n); len(src) < need {
		return fault.New(fault.ErrShape, "got %d bytes, but %d values of %s take %d", len(src), n, t, need)
	}
	return nil
}

// Decode fills dst from the start of src.
func Decode(t capi.Type, dst []float32, src []byte) error {
	if err := CheckEncoded(t, src, len(dst)); err != nil {
		return err
	}
	switch {
	case len(dst) == 0:
	case t == capi.F32:
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&dst[0])), 4*len(dst)), src)
	default:
		capi.Dequantize(t, dst, src)
	}
	return nil
}

func checkShape(t capi.Type, rows, cols int) error {
	_, err := capi.NewDesc(t, [4]int{cols, rows, 1, 1})
	return err
}

// inPieces calls do on consecutive ranges of rows, in parallel, and returns
// the error of the first range that fails.
func inPieces(rows, cols int, do func(from, to int) error) error {
	if rows*cols == 0 {
		return nil
	}
	step := max(1, pieceLen/cols)
	if rows <= step {
		return do(0, rows)
	}
	errs := make([]error, (rows+step-1)/step)
	var (
		next    atomic.Int64
		workers sync.WaitGroup
	)
	for range min(runtime.GOMAXPROCS(0), len(errs)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(errs); i = int(next.Add(1)) - 1 {
				if errs[i] = do(i*step, min(rows, (i+1)*step)); errs[i] != nil {
					next.Store(int64(len(errs)))
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}
