package gguf_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/test/testenv"
)

// pack lays fields out as the format does, without the Writer: a string gets
// its length, an int takes 8 bytes, and a list is packed in place.
func pack(fields ...any) (b []byte) {
	for _, field := range fields {
		switch x := field.(type) {
		case string:
			b = append(b, pack(len(x), []byte(x))...)
		case int:
			b = binary.LittleEndian.AppendUint64(b, uint64(x))
		case []any:
			b = append(b, pack(x...)...)
		default:
			var err error
			if b, err = binary.Append(b, binary.LittleEndian, x); err != nil {
				panic(err)
			}
		}
	}
	return b
}

// file packs a version 3 header, pads it to 32 bytes and appends data.
func file(nTensors, nKeys int, header []any, data ...any) []byte {
	b := pack([]byte("GGUF"), uint32(3), nTensors, nKeys, header)
	return append(append(b, make([]byte, -len(b)&31)...), pack(data...)...)
}

func tensor(name string, t ggml.Type, offset int, shape ...any) []any {
	return []any{name, uint32(len(shape)), shape, uint32(t), offset}
}

// sample has a string, an array and a 3 by 2 tensor "w".
var sample = file(1, 2, []any{
	"name", gguf.TypeString, "tiny",
	"ids", gguf.TypeArray, gguf.TypeInt16, 2, []int16{-7, 8},
	tensor("w", ggml.TypeF32, 0, 3, 2),
}, []float32{1, 2, 3, 4, 5, 6})

func saved(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "test.gguf")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func load(t *testing.T, path string) *gguf.File {
	f, err := gguf.Load(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func newContext(t *testing.T, opts ...ggml.InitOption) *ggml.Context {
	c, err := ggml.Init(4<<20, opts...)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return c
}

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func TestLoad(t *testing.T) {
	f := load(t, saved(t, sample))
	assert.Equal(t, []int{3, 2, 1, 32, len(sample) - 24}, []int{f.Version(), f.NKV(), f.NTensors(), f.Alignment(), f.DataOffset()})
	assert.Equal(t, "tiny", must(gguf.Get[string](f.Metadata(), "name")))
	assert.Equal(t, []int16{-7, 8}, must(gguf.GetArray[int16](f.Metadata(), "ids")))
	assert.Equal(t, []string{"w"}, f.TensorNames())
	assert.Equal(t, gguf.TensorInfo{Name: "w", Type: ggml.TypeF32, Shape: []int{3, 2}, Size: 24}, must(f.TensorInfo("w")))
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6}, must(f.TensorData("w")))
	assert.Equal(t, sample[len(sample)-24:], must(f.TensorBytes("w")))

	row := make([]float32, 3)
	require.NoError(t, f.ReadF32("w", row, 3))
	assert.Equal(t, []float32{4, 5, 6}, row)
	assert.ErrorIs(t, f.ReadF32("w", row, 4), ggml.ErrIndex)
	assert.ErrorIs(t, f.ReadF32("w", row, -1), ggml.ErrIndex)
	_, err := f.TensorData("absent")
	assert.ErrorIs(t, err, gguf.ErrNotFound)

	f.Tensors()[0].Shape[0] = 99
	f.Metadata().Delete("name")
	assert.Equal(t, []int{3, 2}, must(f.TensorInfo("w")).Shape, "results are copies")
	assert.Equal(t, 2, f.NKV())
}

func TestTensorDataConverts(t *testing.T) {
	for typ, data := range map[ggml.Type]any{
		ggml.TypeF16: []uint16{0xc000, 0x4200}, ggml.TypeBF16: []uint16{0xc000, 0x4040}, ggml.TypeF64: []float64{-2, 3},
		ggml.TypeI8: []int8{-2, 3}, ggml.TypeI16: []int16{-2, 3}, ggml.TypeI32: []int32{-2, 3}, ggml.TypeI64: []int64{-2, 3},
	} {
		f := must(gguf.LoadBytes(file(1, 0, tensor("x", typ, 0, 2), data)))
		assert.Equal(t, []float32{-2, 3}, must(f.TensorData("x")), typ)
	}
}

func TestRefusals(t *testing.T) {
	nested := []any{gguf.TypeUint8, 0}
	for range gguf.MaxNesting {
		nested = []any{gguf.TypeArray, 1, nested}
	}
	key := func(fields ...any) []byte { return file(0, 1, fields) }
	tensors := func(n int, fields ...any) []byte { return file(n, 0, fields, make([]byte, 128)) }
	for _, c := range []struct {
		cause string
		data  []byte
	}{
		{"truncated", nil},
		{`starts with "PK\x03\x04"`, []byte("PK\x03\x04 and so on")},
		{"version 1", pack([]byte("GGUF"), uint32(1), 0, 0)},
		{"version 4", pack([]byte("GGUF"), uint32(4), 0, 0)},
		{"big-endian", pack([]byte("GGUF\x00\x00\x00\x03"), 0, 0)},
		{"tensors is past the limit", file(gguf.MaxTensors+1, 0, nil)},
		{"tensors do not fit", file(gguf.MaxTensors, 0, nil)},
		{"keys is past the limit", file(0, -1, nil)},
		{"9223372036854775808 bytes in a string is past", key("k", gguf.TypeString, uint64(1<<63))},
		{"bytes in a string do not fit", key("k", gguf.TypeString, 1<<29)},
		{"bytes in a key is past", key(1<<40, 0)},
		{"array elements is past", key("k", gguf.TypeArray, gguf.TypeUint64, 1<<61)},
		{"array elements do not fit", key("k", gguf.TypeArray, gguf.TypeString, gguf.MaxArrayLen)},
		{"nested past the limit", key("k", gguf.TypeArray, nested)},
		{"13 is not a type", key("k", uint32(13), 0)},
		{"key is empty", key("", gguf.TypeBool, true)},
		{"occurs twice", file(0, 2, []any{"k", gguf.TypeBool, true, "k", gguf.TypeBool, true})},
		{"general.alignment is 0", key("general.alignment", gguf.TypeUint32, uint32(0))},
		{"general.alignment is 48", key("general.alignment", gguf.TypeUint32, uint32(48))},
		{`general.alignment is "32"`, key("general.alignment", gguf.TypeString, "32")},
		{"5 dimensions", tensors(1, tensor("x", ggml.TypeF32, 0, 1, 1, 1, 1, 1))},
		{"negative", tensors(1, tensor("x", ggml.TypeF32, 0, -1, -1))},
		{"past the limit", tensors(1, tensor("x", ggml.TypeF32, 0, 1<<32, 1<<32))},
		{"4 is not a tensor type", tensors(1, tensor("x", 4, 0, 32))},
		{"whole number", tensors(1, tensor("x", ggml.TypeQ4_0, 0, 33))},
		{"tensor's name is past", tensors(1, tensor(string(bytes.Repeat([]byte{'x'}, 64)), ggml.TypeF32, 0, 1))},
		{"offset 4", tensors(1, tensor("x", ggml.TypeF32, 4, 1))},
		{"out of range", tensors(1, tensor("x", ggml.TypeF32, -32, 1))},
		{"truncated", tensors(1, tensor("x", ggml.TypeF32, 0, 1<<30))},
		{"occurs twice", tensors(2, tensor("x", ggml.TypeF32, 0, 1), tensor("x", ggml.TypeF32, 32, 1))},
		{"overlap", tensors(2, tensor("x", ggml.TypeF32, 0, 9), tensor("y", ggml.TypeF32, 32, 1))},
	} {
		path := saved(t, c.data)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := gguf.Load(path)
		runtime.ReadMemStats(&after)
		assert.ErrorIs(t, err, gguf.ErrFormat, c.cause)
		assert.ErrorContains(t, err, c.cause)
		assert.ErrorContains(t, err, path)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), c.cause)
	}
}

func TestEveryPrefixIsTruncated(t *testing.T) {
	for n := range sample {
		_, err := gguf.LoadBytes(sample[:n])
		assert.ErrorContains(t, err, "truncated", n)
	}
}

func TestNotAFile(t *testing.T) {
	_, err := gguf.Load(filepath.Join(t.TempDir(), "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = gguf.Load(t.TempDir())
	assert.ErrorContains(t, err, "not a regular file")
}

func TestUnusualFilesLoad(t *testing.T) {
	f := load(t, saved(t, file(2, 1, []any{
		"general.file_type", gguf.TypeString, "Q4_K_M",
		tensor("empty", ggml.TypeQ4_0, 0, 32, 0),
		tensor("scalar", ggml.TypeF32, 0),
	}, float32(7))))
	_, err := gguf.Get[uint32](f.Metadata(), "general.file_type")
	assert.ErrorIs(t, err, ggml.ErrType)
	assert.ErrorContains(t, err, `"general.file_type": wrong type: the value is string, not uint32`)
	assert.Empty(t, must(f.TensorData("empty")))
	assert.Equal(t, [4]int{32, 0, 1, 1}, must(f.LoadTensor(newContext(t), "empty")).Shape())
	assert.Equal(t, []float32{7}, must(f.TensorData("scalar")))
}

func TestLoadIntoTensors(t *testing.T) {
	f := load(t, saved(t, sample))
	c := newContext(t)
	w := must(f.LoadTensor(c, "w"))
	assert.Equal(t, "w", w.GetName())
	assert.Equal(t, [4]int{3, 2, 1, 1}, w.Shape())
	assert.ErrorIs(t, f.ReadInto("w", c.NewTensor2D(ggml.TypeF16, 3, 2)), ggml.ErrType)
	assert.ErrorIs(t, f.ReadInto("w", c.NewTensor2D(ggml.TypeF32, 2, 3)), ggml.ErrShape)
	assert.Error(t, f.ReadInto("w", nil))

	backend := must(ggml.BackendCPUInit())
	defer backend.Free()
	tensors, buf, err := f.LoadBackend(newContext(t, ggml.NoAlloc()), backend)
	require.NoError(t, err)
	defer buf.Free()

	require.NoError(t, f.Close())
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6}, must(w.GetF32()))
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6}, must(tensors["w"].GetF32()))
}

func TestCloseDuringReads(t *testing.T) {
	f := load(t, saved(t, file(1, 0, tensor("x", ggml.TypeF32, 0, 1<<18), make([]byte, 1<<20))))
	var readers, started sync.WaitGroup
	for range 4 {
		started.Add(1)
		readers.Go(func() {
			_, err := f.TensorBytes("x")
			started.Done()
			for err == nil {
				_, err = f.TensorData("x")
			}
			assert.ErrorIs(t, err, ggml.ErrFreed)
		})
	}
	started.Wait()
	require.NoError(t, f.Close())
	readers.Wait()
	assert.ErrorIs(t, f.Err(), ggml.ErrFreed)
	assert.Equal(t, []string{"x"}, f.TensorNames(), "the header outlives Close")
}

func TestTruncatedAfterLoad(t *testing.T) {
	data := file(1, 0, tensor("x", ggml.TypeF32, 0, 1<<14), slices.Repeat([]float32{1}, 1<<14))
	for _, size := range []int{0, 5000, len(data) - 4} {
		path := saved(t, data)
		f := load(t, path)
		require.NoError(t, f.Err())
		require.NoError(t, os.Truncate(path, int64(size)))
		assert.ErrorIs(t, f.Err(), gguf.ErrFormat)
		_, err := f.TensorData("x")
		assert.ErrorContains(t, err, "truncated")
		_, err = f.LoadTensor(newContext(t), "x")
		assert.ErrorIs(t, err, gguf.ErrFormat)
	}
}

func TestOverwrittenAfterLoad(t *testing.T) {
	other := file(1, 0, tensor("x", ggml.TypeF32, 0, 1), float32(2))
	for _, replacement := range [][]byte{other, append(other, 0)} {
		path := saved(t, file(1, 0, tensor("x", ggml.TypeF32, 0, 1), float32(1)))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute)))
		f := load(t, path)
		require.NoError(t, os.WriteFile(path, replacement, 0o600))
		_, err := f.TensorData("x")
		assert.ErrorIs(t, err, gguf.ErrFormat)
		assert.ErrorContains(t, f.Err(), "changed after it was opened")
	}
}

func TestALoadedModelIsHeldOnce(t *testing.T) {
	resident := func() (pages int) {
		text, err := os.ReadFile("/proc/self/statm")
		if err != nil {
			t.Skip("needs /proc")
		}
		must(fmt.Sscan(string(text), new(int), &pages))
		return pages * os.Getpagesize()
	}
	const size = 128 << 20
	header := file(1, 0, tensor("x", ggml.TypeF32, 0, size/4))
	path := saved(t, header)
	require.NoError(t, os.Truncate(path, int64(len(header))+size))
	cpu := must(ggml.BackendCPUInit())
	defer cpu.Free()
	c := must(ggml.Init(1<<16, ggml.NoAlloc()))
	defer c.Free()

	before := resident()
	_, buffer, err := load(t, path).LoadBackend(c, cpu)
	require.NoError(t, err)
	defer buffer.Free()
	assert.Less(t, resident()-before, size*11/10)
}

func TestTensorLargerThanMemory(t *testing.T) {
	header := file(1, 0, tensor("x", ggml.TypeQ2_K, 0, 1<<20, 1<<21))
	path := saved(t, header)
	if err := os.Truncate(path, int64(len(header))+84<<33); err != nil {
		t.Skipf("needs a file system with sparse files: %v", err)
	}
	if policy, err := os.ReadFile("/proc/sys/vm/overcommit_memory"); err != nil || policy[0] == '1' {
		t.Skip("needs a kernel that refuses memory that it does not have")
	}
	_, err := load(t, path).TensorData("x")
	assert.ErrorIs(t, err, ggml.ErrNoMemory)
}

func TestNilAndZeroFiles(t *testing.T) {
	for _, f := range []*gguf.File{nil, {}} {
		assert.Empty(t, f.TensorNames())
		assert.Zero(t, f.Metadata().Len())
		_, err := f.TensorData("x")
		assert.ErrorIs(t, err, gguf.ErrNotFound)
		_, _, err = f.LoadBackend(nil, nil)
		assert.ErrorIs(t, err, ggml.ErrFreed)
		assert.NoError(t, f.Close())
	}
}

// Files from other writers come out of ours byte for byte.
func TestRewriteRealFiles(t *testing.T) {
	for _, name := range []string{"stories260K-Q4_0.gguf", "mnist-cnn-model.gguf", "test-le-v3.gguf"} {
		path := testenv.Shared(t, "data", "gguf", name)
		assert.True(t, bytes.Equal(must(os.ReadFile(path)), rewrite(t, load(t, path))), name)
	}
}

func rewrite(t *testing.T, f *gguf.File) []byte {
	w := gguf.Writer{Metadata: *f.Metadata()}
	for _, info := range f.Tensors() {
		require.NoError(t, w.AddBytes(info.Name, info.Type, info.Shape, must(f.TensorBytes(info.Name))))
	}
	var out bytes.Buffer
	n, err := w.WriteTo(&out)
	require.NoError(t, err)
	require.EqualValues(t, out.Len(), n)
	return out.Bytes()
}

// Whatever loads can be printed, read and written again.
func FuzzLoad(f *testing.F) {
	f.Add(sample)
	f.Add(file(2, 2, []any{
		"general.alignment", gguf.TypeUint32, uint32(32),
		"deep", gguf.TypeArray, gguf.TypeArray, 2, gguf.TypeString, 1, "a", gguf.TypeFloat64, 1, 1.5,
		tensor("q", ggml.TypeQ4_K, 0, 256), tensor("h", ggml.TypeF16, 160, 2, 2),
	}, make([]byte, 168)))
	f.Fuzz(func(t *testing.T, data []byte) {
		loaded, err := gguf.LoadBytes(data)
		if err != nil {
			require.ErrorIs(t, err, gguf.ErrFormat)
			return
		}
		for _, v := range loaded.Metadata().All() {
			require.NotContains(t, v.String(), "\x1b")
		}
		for _, info := range loaded.Tensors() {
			if values, err := loaded.TensorData(info.Name); err == nil {
				require.Len(t, values, info.Nelements())
			}
		}
		if loaded.Alignment() <= 4096 {
			again := must(gguf.LoadBytes(rewrite(t, loaded)))
			require.Equal(t, loaded.Metadata(), again.Metadata())
			require.Equal(t, loaded.TensorNames(), again.TensorNames())
		}
	})
}
