package proto

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// FuzzTensor checks that whatever is read as a tensor is the same once written and read again.
func FuzzTensor(f *testing.F) {
	f.Add([]byte("\x08\x02\x10\x01\x4a\x08abcdefgh"))         // float32[2], raw
	f.Add([]byte("\x0a\x02\x01\x02\x10\x07\x3a\x02\x05\x06")) // int64[1 2], packed
	f.Add([]byte("\x10\x09\x28\x03"))                         // a bool, listed
	f.Fuzz(func(t *testing.T, file []byte) {
		a, err := parseTensor(file)
		if err != nil {
			require.True(t, errors.Is(err, ErrFormat) || errors.Is(err, fault.ErrUnsupported), err)
			return
		}
		var written bytes.Buffer
		require.NoError(t, WriteTensor(&written, a))
		b, err := parseTensor(written.Bytes())
		require.NoError(t, err)
		require.Equal(t, a.String(), b.String())
		require.True(t, bytes.Equal(a.Bytes(), b.Bytes()))
	})
}

func parseTensor(data []byte) (*array.Array, error) {
	return supported(decode(bytes.NewReader(data), int64(len(data)), nil, (*decoder).tensor))
}

func TestListsCrossTheWindow(t *testing.T) {
	want := make([]int64, windowSize)
	var packed []byte
	for i := range want {
		want[i] = int64(i-100) * int64(i) * 7919
		packed = protowire.AppendVarint(packed, uint64(want[i]))
	}
	file := protowire.AppendVarint([]byte("\x10\x07\x08"), windowSize)
	a, err := parseTensor(protowire.AppendBytes(append(file, 0x3a), packed))
	require.NoError(t, err)
	require.Equal(t, want, array.Data[int64](a))
}
