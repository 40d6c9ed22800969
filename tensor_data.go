package ggml

import (
	"cmp"
	"math"
	"slices"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/strided"
)

// element is a Go type that a tensor's elements or bytes can have.
type element interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint16 | byte
}

func bytesOf[E element](s []E) []byte {
	var e E
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(e)))
}

func elementsOf[E element](b []byte) []E {
	var e E
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(e)))
}

// checkRange reports whether the sound tensor t has n bytes at offset, counted in logical order.
func (t *Tensor) checkRange(offset, n int) error {
	if err := t.check(); err != nil {
		return err
	}
	if size := t.desc.PackedSize(); offset < 0 || offset > size || n > size-offset {
		return fault.New(ErrIndex, "%d bytes at offset %d do not fit in the tensor's %d", n, offset, size)
	}
	return nil
}

// readBytes fills dst from t's bytes in logical order, starting at offset.
func (t *Tensor) readBytes(dst []byte, offset int) error {
	if err := t.checkRange(offset, len(dst)); err != nil {
		return err
	}
	if d := t.ctx.dyn; d != nil {
		return t.locked(func() error { return d.read(t.current(), dst, offset) })
	}
	if t.readInitial(dst, offset) {
		return nil
	}
	return t.withMemory(modeRead, func(n *node, mem capi.Mem) error {
		return strided.Read(dst, mem, &n.desc, offset)
	})
}

// readInitial is readBytes for a leaf that has initial data and no memory yet.
func (t *Tensor) readInitial(dst []byte, offset int) bool {
	root := t.root
	root.ctx.mu.RLock()
	defer root.ctx.mu.RUnlock()
	if root.host == nil || root.region != nil || t.source() != root {
		return false
	}
	strided.Gather(dst, root.host[t.offset:], &t.desc, offset)
	return true
}

// writeBytes is the inverse of readBytes.
func (t *Tensor) writeBytes(src []byte, offset int) error { return t.writeBytesOn(nil, src, offset) }

// writeBytesOn queues the write behind the work of b, if b is not nil and can take it, where writeBytes waits.
func (t *Tensor) writeBytesOn(b *Backend, src []byte, offset int) error {
	if err := t.checkRange(offset, len(src)); err != nil {
		return err
	}
	if d := t.ctx.dyn; d != nil {
		return t.locked(func() error { return d.write(t, src, offset) })
	}
	uses := [1]use{{tensor: t, mode: modeWrite}}
	if len(src) < t.source().desc.PackedSize() {
		uses[0].mode = modeUpdate // or the rest would pass for a value
	}
	var h hold
	defer h.release()
	err := h.acquire(uses[:], b)
	if err != nil {
		return err
	}
	n, mem := uses[0].value, uses[0].mem
	if b != nil && b.cuda != nil && b.owns(uses[0]) && n.desc.Contiguous() {
		commit(uses[:], b)
		err = b.queueWrite(mem.Add(offset), src)
	} else if err = n.root.region.settle(); err == nil {
		commit(uses[:], nil)
		err = strided.Write(mem, src, &n.desc, offset)
	}
	if root := n.root; err == nil && !mem.Host && len(src) == root.desc.NBytes() && n.desc.Contiguous() {
		root.below, root.belowAt = indexBound(root.desc.Type, src), root.region.fills
	}
	return err
}

// indexBound returns a number that all entries are below, or 0 unless they are all indices.
func indexBound(t capi.Type, data []byte) int {
	switch t {
	case capi.I32:
		return boundOf(elementsOf[int32](data))
	case capi.I64:
		return boundOf(elementsOf[int64](data))
	}
	return 0
}

func boundOf[E int32 | int64](entries []E) (bound int) {
	for _, e := range entries {
		if e < 0 || e >= math.MaxInt32 {
			return 0
		}
		bound = max(bound, int(e)+1)
	}
	return bound
}

// checkWhole reports whether t holds exactly n elements of the given type.
func (t *Tensor) checkWhole(want capi.Type, n int) error {
	switch err := t.check(); {
	case err != nil:
		return err
	case t.desc.Type != want:
		return fault.New(ErrType, "the tensor is not %v; SetData and GetData take other types", want)
	case t.desc.Len() != n:
		return fault.New(ErrShape, "%d values for a tensor of %d", n, t.desc.Len())
	}
	return nil
}

func setAll[E element](t *Tensor, want capi.Type, v []E) error {
	if err := t.checkWhole(want, len(v)); err != nil {
		return err
	}
	return t.writeBytes(bytesOf(v), 0)
}

func readAll[E element](t *Tensor, want capi.Type, dst []E) error {
	if err := t.checkWhole(want, len(dst)); err != nil {
		return err
	}
	return t.readBytes(bytesOf(dst), 0)
}

func getAll[E element](t *Tensor, want capi.Type) ([]E, error) {
	err := t.checkWhole(want, t.Nelements())
	if err == nil {
		err = room.Check(t.desc.PackedSize())
	}
	if err != nil {
		return nil, newError(err, t)
	}
	v := make([]E, t.Nelements())
	if err := t.readBytes(bytesOf(v), 0); err != nil {
		return nil, newError(err, t)
	}
	return v, nil
}

// SetF32 copies v, which must have one value for each element, into an F32
// tensor on any device (ggml_set_f32). Like all data access it goes in logical
// order, whatever the strides.
func (t *Tensor) SetF32(v []float32) error { return newError(setAll(t, capi.F32, v), t) }

// SetI32 is [Tensor.SetF32] for an I32 tensor (ggml_set_i32).
func (t *Tensor) SetI32(v []int32) error { return newError(setAll(t, capi.I32, v), t) }

// GetF32 returns a copy of the elements of an F32 tensor on any device (ggml_get_f32).
func (t *Tensor) GetF32() ([]float32, error) { return getAll[float32](t, capi.F32) }

// GetI32 is [Tensor.GetF32] for an I32 tensor (ggml_get_i32).
func (t *Tensor) GetI32() ([]int32, error) { return getAll[int32](t, capi.I32) }

// ReadF32 is [Tensor.GetF32] into a slice of the right length, and allocates nothing.
func (t *Tensor) ReadF32(dst []float32) error { return newError(readAll(t, capi.F32, dst), t) }

// ReadI32 is [Tensor.GetI32] into a slice of the right length, and allocates nothing.
func (t *Tensor) ReadI32(dst []int32) error { return newError(readAll(t, capi.I32, dst), t) }

// BorrowF32 lends f the memory of a contiguous F32 tensor on the host, to read
// or change without a copy. The tensor must hold a value. Its context is locked
// meanwhile, so f must neither use that context nor keep the slice.
// A dynamic context, whose values never change, lends a copy and takes over any changes.
func (t *Tensor) BorrowF32(f func(data []float32)) error {
	err := t.checkWhole(capi.F32, t.Nelements())
	switch {
	case err != nil:
	case f == nil:
		err = errNil("function")
	case !t.desc.Contiguous():
		err = fault.New(ErrShape, "the tensor is not contiguous; call Cont first")
	case t.ctx.dyn != nil:
		err = t.locked(func() error { return t.ctx.dyn.lend(t, f) })
	default:
		err = t.withMemory(modeUpdate, func(n *node, mem capi.Mem) error {
			if !mem.Host {
				return fault.New(ErrUnsupported, "the tensor is on a device; use ReadF32 or SetF32")
			}
			f(elementsOf[float32](mem.Bytes(n.desc.NBytes())))
			return nil
		})
	}
	return newError(err, t)
}

// SetZero sets every byte of every element to zero (ggml_set_zero).
func (t *Tensor) SetZero() error {
	err := t.check()
	switch {
	case err != nil:
	case t.root == t.node && t.ctx.dyn == nil:
		err = t.withMemory(modeWrite, func(n *node, mem capi.Mem) error { return mem.Zero(n.desc.NBytes()) })
	default:
		if err = room.Check(t.desc.PackedSize()); err == nil {
			err = t.writeBytes(make([]byte, t.desc.PackedSize()), 0)
		}
	}
	return newError(err, t)
}

// SetData copies a slice into the tensor, starting byteOffset bytes into its
// elements (ggml_backend_tensor_set_data).
//
// A []byte is stored as it is in a tensor of any type. A []float32 is rounded
// to F16 or BF16 where the tensor has that type, and a []uint16 gives their
// bits. Otherwise the slice must match the tensor: []float32, []float64,
// []int8, []int16, []int32 or []int64.
func (t *Tensor) SetData(slice any, byteOffset int) error { return t.setDataOn(nil, slice, byteOffset) }

func (t *Tensor) setDataOn(b *Backend, slice any, byteOffset int) error {
	data, floats, err := t.bytesFor(slice, byteOffset)
	if err != nil {
		return newError(err, t)
	}
	if floats != nil {
		capi.ToHalf(t.desc.Type, elementsOf[uint16](data), floats)
	}
	return newError(t.writeBytesOn(b, data, byteOffset), t)
}

// GetData fills a slice from the tensor, starting byteOffset bytes into its
// elements (ggml_backend_tensor_get_data). It takes the slices that [Tensor.SetData] does.
func (t *Tensor) GetData(slice any, byteOffset int) error {
	data, floats, err := t.bytesFor(slice, byteOffset)
	if err == nil {
		err = t.readBytes(data, byteOffset)
	}
	if err == nil && floats != nil {
		capi.FromHalf(t.desc.Type, floats, elementsOf[uint16](data))
	}
	return newError(err, t)
}

// bytesFor returns the memory of slice, if that suits t. For floats that need
// converting it returns them and a buffer for their 16-bit form.
func (t *Tensor) bytesFor(slice any, offset int) (data []byte, floats []float32, err error) {
	if err := t.check(); err != nil {
		return nil, nil, err
	}
	have := t.desc.Type
	half := have == capi.F16 || have == capi.BF16
	var fits bool
	switch s := slice.(type) {
	case []byte:
		return s, nil, nil
	case []float32:
		if data, fits = bytesOf(s), have == capi.F32 || half; half {
			bits, err := room.Make[uint16](len(s))
			if err != nil {
				return nil, nil, err
			}
			data, floats = bytesOf(bits), s
		}
	case []uint16:
		data, fits = bytesOf(s), half
	case []float64:
		data, fits = bytesOf(s), have == capi.F64
	case []int8:
		data, fits = bytesOf(s), have == capi.I8
	case []int16:
		data, fits = bytesOf(s), have == capi.I16
	case []int32:
		data, fits = bytesOf(s), have == capi.I32
	case []int64:
		data, fits = bytesOf(s), have == capi.I64
	}
	if !fits {
		return nil, nil, fault.New(ErrType, "a %T does not hold %v elements", slice, have)
	}
	if offset%have.Size() != 0 {
		return nil, nil, fault.New(ErrIndex, "offset %d is inside an element of %d bytes", offset, have.Size())
	}
	return data, floats, nil
}

// offsetOf returns the offset that SetData and GetData know an element by.
func (t *Tensor) offsetOf(index [4]int) (int, error) {
	if err := t.check(); err != nil {
		return 0, err
	}
	position := 0
	for dim, i := range slices.Backward(index[:]) {
		if i < 0 || i >= t.desc.Ne[dim] {
			return 0, fault.New(ErrIndex, "there is no element %v", index)
		}
		position = position*t.desc.Ne[dim] + i
	}
	return position * t.ElementSize(), nil
}

func getElement[E float32 | int32](t *Tensor, index [4]int) (E, error) {
	var value [1]E
	offset, err := t.offsetOf(index)
	if err == nil {
		err = t.GetData(value[:], offset)
	}
	return value[0], newError(err, t)
}

func setElement[E float32 | int32](t *Tensor, index [4]int, value E) error {
	offset, err := t.offsetOf(index)
	if err == nil {
		err = t.SetData([]E{value}, offset)
	}
	return newError(err, t)
}

// GetF32Nd returns one element of an F32, F16 or BF16 tensor (ggml_get_f32_nd).
// With all indices 0 it reads a scalar such as a loss (ggml_backend_tensor_get_f32_first).
func (t *Tensor) GetF32Nd(i0, i1, i2, i3 int) (float32, error) {
	return getElement[float32](t, [4]int{i0, i1, i2, i3})
}

// GetI32Nd returns one element of an I32 tensor (ggml_get_i32_nd).
func (t *Tensor) GetI32Nd(i0, i1, i2, i3 int) (int32, error) {
	return getElement[int32](t, [4]int{i0, i1, i2, i3})
}

// SetF32Nd sets one element of an F32, F16 or BF16 tensor (ggml_set_f32_nd).
func (t *Tensor) SetF32Nd(i0, i1, i2, i3 int, value float32) error {
	return setElement(t, [4]int{i0, i1, i2, i3}, value)
}

// SetI32Nd sets one element of an I32 tensor (ggml_set_i32_nd).
func (t *Tensor) SetI32Nd(i0, i1, i2, i3 int, value int32) error {
	return setElement(t, [4]int{i0, i1, i2, i3}, value)
}

// SetF32Scalar sets every element of an F32, F16 or BF16 tensor to value (ggml_tensor_set_f32_scalar).
func (t *Tensor) SetF32Scalar(value float32) error {
	if err := cmp.Or(t.check(), room.Check(t.Nelements(), f32Size)); err != nil {
		return newError(err, t)
	}
	return t.SetData(slices.Repeat([]float32{value}, t.Nelements()), 0)
}

// CPUAdd returns the sums of the elements of two F32 tensors with as many
// elements each. It computes them at once, without a graph (ggml_cpu_add).
func (t *Tensor) CPUAdd(u *Tensor) ([]float32, error) {
	return t.combine(u, func(x, y float32) float32 { return x + y })
}

// CPUMul is [Tensor.CPUAdd] for products (ggml_cpu_mul).
func (t *Tensor) CPUMul(u *Tensor) ([]float32, error) {
	return t.combine(u, func(x, y float32) float32 { return x * y })
}

func (t *Tensor) combine(u *Tensor, f func(x, y float32) float32) ([]float32, error) {
	xs, err := t.GetF32()
	if err != nil {
		return nil, err
	}
	ys, err := room.Make[float32](len(xs))
	if err == nil {
		err = readAll(u, capi.F32, ys)
	}
	if err != nil {
		return nil, newError(err, t, u)
	}
	for i, y := range ys {
		xs[i] = f(xs[i], y)
	}
	return xs, nil
}
