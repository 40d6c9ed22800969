package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"codeberg.org/sbinet/npyio/npy"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/onnx"
)

// longestNumPyHeader is far above what NumPy itself accepts.
const longestNumPyHeader = 1 << 16

// readValue reads a .npy file or a TensorProto, whichever the file's first bytes say.
func readValue(path string) (*onnx.Value, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file", path))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	if start, _ := r.Peek(len(npy.Magic)); !bytes.Equal(start, npy.Magic[:]) {
		return onnx.ReadValue(path)
	}
	v, err := readNumPy(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return v, nil
}

// readNumPyHeader guards npyio, which trusts the header's length and panics on its damage.
func readNumPyHeader(r *bufio.Reader) (header npy.Header, err error) {
	damaged := errors.New("its NumPy header is damaged")
	if start, _ := r.Peek(12); len(start) < 12 || start[6] > 1 && binary.LittleEndian.Uint32(start[8:]) > longestNumPyHeader {
		return header, damaged
	}
	defer func() {
		if recover() != nil {
			err = damaged
		}
	}()
	reader, err := npy.NewReader(r)
	if err != nil {
		return header, fmt.Errorf("%w: %w", damaged, err)
	}
	return reader.Header, nil
}

func readNumPy(r *bufio.Reader) (*onnx.Value, error) {
	header, err := readNumPyHeader(r)
	if err != nil {
		return nil, err
	}
	dtype := strings.Trim(header.Descr.Type, "'")
	for _, t := range numPyTypes {
		if strings.TrimLeft(dtype, "<>|=") == t.code {
			return t.read(numPyData{r, dtype[0] == '>', header.Descr.Fortran, header.Descr.Shape})
		}
	}
	return nil, fmt.Errorf("it holds %s, and only floats, integers and bools can be read", header.Descr.Type)
}

var numPyTypes = map[onnx.Type]struct {
	code  string
	read  func(numPyData) (*onnx.Value, error)
	write func(io.Writer, *onnx.Value) error
}{
	onnx.Float32: {"f4", readNumPyAs[float32], writeNumPyAs[float32]},
	onnx.Float64: {"f8", readNumPyAs[float64], writeNumPyAs[float64]},
	onnx.Float16: {"f2", readNumPyHalves, nil},
	onnx.Int8:    {"i1", readNumPyAs[int8], writeNumPyAs[int8]},
	onnx.Int16:   {"i2", readNumPyAs[int16], writeNumPyAs[int16]},
	onnx.Int32:   {"i4", readNumPyAs[int32], writeNumPyAs[int32]},
	onnx.Int64:   {"i8", readNumPyAs[int64], writeNumPyAs[int64]},
	onnx.Uint8:   {"u1", readNumPyAs[uint8], writeNumPyAs[uint8]},
	onnx.Uint16:  {"u2", readNumPyAs[uint16], writeNumPyAs[uint16]},
	onnx.Uint32:  {"u4", readNumPyAs[uint32], writeNumPyAs[uint32]},
	onnx.Uint64:  {"u8", readNumPyAs[uint64], writeNumPyAs[uint64]},
	onnx.Bool:    {"b1", readNumPyAs[bool], writeNumPyAs[bool]},
}

// numPyData is what follows a header. It is not left to npyio, which takes the end of a short file for zeros.
type numPyData struct {
	io.Reader
	bigEndian, byColumns bool
	shape                []int
}

func readNumPyAs[T onnx.Element](d numPyData) (*onnx.Value, error) {
	counts := append([]int{1}, d.shape...)
	if err := room.Check(append(counts, 2, binary.Size(*new(T)))...); err != nil { // binary.Read has a buffer of its own
		return nil, fmt.Errorf("its shape is %v: %w", d.shape, err)
	}
	data, err := room.Make[T](counts...)
	if err != nil {
		return nil, err
	}
	var order binary.ByteOrder = binary.LittleEndian
	if d.bigEndian {
		order = binary.BigEndian
	}
	if err := binary.Read(d, order, data); err != nil {
		return nil, fmt.Errorf("it is cut short of its shape, %v: %w", d.shape, err)
	}
	if d.byColumns {
		data = toRowMajor(data, d.shape)
	}
	return onnx.NewValue(data, d.shape...)
}

func readNumPyHalves(d numPyData) (*onnx.Value, error) {
	v, err := readNumPyAs[uint16](d)
	if err != nil {
		return nil, err
	}
	halves, err := onnx.Data[uint16](v)
	if err != nil {
		return nil, err
	}
	data, err := room.Make[float32](len(halves))
	if err != nil {
		return nil, err
	}
	capi.FromHalf(capi.F16, data, halves)
	if v, err = onnx.NewValue(data, d.shape...); err != nil {
		return nil, err
	}
	return v.Convert(onnx.Float16)
}

// toRowMajor reorders elements whose first axis runs fastest, as NumPy saves a transposed array.
func toRowMajor[T any](data []T, shape []int) []T {
	ordered := make([]T, len(data))
	for i, v := range data {
		at := 0
		for _, n := range shape {
			at, i = at*n+i%n, i/n
		}
		ordered[at] = v
	}
	return ordered
}

func writeNumPy(path string, v *onnx.Value) error {
	t, ok := numPyTypes[v.Type()]
	if !ok || t.write == nil { // NumPy has no bfloat16, and npyio cannot write float16
		t = numPyTypes[onnx.Float32]
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		if slices.Contains(v.Shape(), 0) {
			return writeEmptyNumPy(w, t.code, v.Shape())
		}
		buffered := bufio.NewWriter(w)
		return cmp.Or(t.write(buffered, v), buffered.Flush())
	})
}

// writeNumPyAs passes the elements as nested Go arrays, from which alone npyio takes a shape of any rank.
func writeNumPyAs[T onnx.Element](w io.Writer, v *onnx.Value) error {
	data, err := onnx.Data[T](v)
	if err != nil {
		return err
	}
	nested := reflect.TypeFor[T]()
	for _, n := range slices.Backward(v.Shape()) {
		nested = reflect.ArrayOf(n, nested)
	}
	return npy.Write(w, reflect.NewAt(nested, reflect.ValueOf(data).UnsafePointer()).Elem().Interface())
}

// writeEmptyNumPy writes the header that is all of an empty array, whose shape npyio would lose.
func writeEmptyNumPy(w io.Writer, code string, shape []int) error {
	axes := strings.NewReplacer("[", "(", " ", ", ", "]", ",)").Replace(fmt.Sprint(shape))
	header := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': %s, }\n", code, axes)
	start := binary.LittleEndian.AppendUint16(append(npy.Magic[:], 1, 0), uint16(len(header)))
	_, err := w.Write(append(start, header...))
	return err
}
