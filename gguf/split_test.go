package gguf_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/gguf"
)

// shards writes a model as llama-gguf-split does. Each tensor has one value, the length of its name.
func shards(t *testing.T, total int, names ...[]string) (paths []string) {
	dir := t.TempDir()
	for i, part := range names {
		var w gguf.Writer
		if i == 0 {
			w.Metadata.Set("general.name", gguf.ValueOf("a name that moves the data of the first shard"))
		}
		w.Metadata.Set("split.no", gguf.ValueOf(uint16(i)))
		w.Metadata.Set("split.count", gguf.ValueOf(uint16(len(names))))
		w.Metadata.Set("split.tensors.count", gguf.ValueOf(int32(total)))
		for _, name := range part {
			require.NoError(t, w.AddF32(name, []int{1}, []float32{float32(len(name))}))
		}
		paths = append(paths, filepath.Join(dir, fmt.Sprintf("m-%05d-of-%05d.gguf", i+1, len(names))))
		require.NoError(t, w.WriteFile(paths[i]))
	}
	return paths
}

func TestAnyShardOpensTheWholeModel(t *testing.T) {
	for _, first := range [][]string{{"dddd"}, nil} {
		paths := shards(t, 3+len(first), first, []string{"a", "bb"}, []string{"ccc"})
		for _, path := range paths {
			f := load(t, path)
			assert.Equal(t, append(first, "a", "bb", "ccc"), f.TensorNames())
			for _, name := range f.TensorNames() {
				assert.Equal(t, []float32{float32(len(name))}, must(f.TensorData(name)))
			}
			assert.Equal(t, 1, f.NKV(), "a copy must not pass for a shard")
		}
		f := load(t, paths[0])
		require.NoError(t, os.Truncate(paths[2], 0))
		assert.ErrorIs(t, f.Err(), gguf.ErrFormat)
	}
}

func TestIncompleteSplitModels(t *testing.T) {
	refusal := func(path string) error {
		_, err := gguf.Load(path)
		return err
	}
	a, b := []string{"a"}, []string{"b"}
	assert.ErrorContains(t, refusal(shards(t, 3, a, b)[0]), "hold 2 tensors")
	assert.ErrorContains(t, refusal(shards(t, 2, a, a)[0]), "occurs twice")

	paths := shards(t, 2, a, b)
	require.NoError(t, os.Rename(shards(t, 3, a, b)[1], paths[1]))
	assert.ErrorContains(t, refusal(paths[0]), "another model")
	require.NoError(t, os.Rename(shards(t, 2, a, b)[0], paths[1]))
	assert.ErrorContains(t, refusal(paths[0]), "says that it is shard 1 of 2")
	require.NoError(t, os.Rename(paths[1], paths[1]+".bak"))
	assert.ErrorIs(t, refusal(paths[0]), fs.ErrNotExist)
	assert.ErrorContains(t, refusal(paths[0]), "shard 2 of 2")
	assert.ErrorContains(t, refusal(paths[1]+".bak"), "must end in -00001-of-00002.gguf")
}
