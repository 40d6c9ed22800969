package dataset

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDigits(t *testing.T) {
	d, err := Load("")
	require.NoError(t, err)
	assert.Equal(t, []int{1438, 359, 10}, []int{d.Train.Len(), d.Test.Len(), d.Classes()})
	assert.Equal(t, []float32{0, 0, 5. / 16, 13. / 16}, d.Train.Pixels[:4])
	assert.Equal(t, []int32{0, 1, 2, 3, 5}, d.Train.Labels[:5])
	assert.Equal(t, []int32{4, 9}, d.Test.Labels[:2])
	assert.Contains(t, d.Credit, "Alpaydin")
}

const (
	twoImages  = "\x00\x00\x08\x03" + "\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x03" + "\x00\x33\xff\xff\x00\x00"
	twoLabels  = "\x00\x00\x08\x01" + "\x00\x00\x00\x02" + "\x02\x00"
	testImages = "t10k-images-idx3-ubyte"
)

func gzipped(t *testing.T, s string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(s))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.String()
}

// folder writes a data set that lacks its test images, and the extra files.
func folder(t *testing.T, extra map[string]string) string {
	t.Helper()
	extra["train-images-idx3-ubyte"] = twoImages
	extra["train-labels-idx1-ubyte"] = twoLabels
	extra["t10k-labels-idx1-ubyte"] = twoLabels
	dir := t.TempDir()
	for name, content := range extra {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func TestFolderAsUsersSaveIt(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"plain":             {testImages: twoImages},
		"gzipped":           {testImages + ".gz": gzipped(t, twoImages)},
		"both":              {testImages: twoImages, testImages + ".gz": gzipped(t, twoImages)},
		"unpacked in place": {testImages + ".gz": twoImages},
		"dot and capitals":  {"T10K-images.IDX3-ubyte": twoImages},
		"prefix":            {"emnist-digits-test-images-idx3-ubyte": twoImages},
		"resource fork":     {testImages: twoImages, "._" + testImages: "junk"},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := Load(folder(t, files))
			require.NoError(t, err)
			assert.Equal(t, Images{Width: 3, Height: 1, Pixels: []float32{0, 0.2, 1, 1, 0, 0}, Labels: []int32{2, 0}}, d.Test)
			assert.Equal(t, []float32{0, 0, 1, 1, 0, 0}, d.Test.OneHot(d.Classes()))
		})
	}
}

func TestBadFileIsNamed(t *testing.T) {
	packed := gzipped(t, twoImages)
	for _, c := range []struct{ content, want string }{
		{"", "is truncated"},
		{twoImages[:10], "is truncated"},
		{twoImages[:20], "is truncated"},
		{packed[:len(packed)-3], "is truncated"},
		{twoImages + "x", "more data"},
		{twoLabels, "not a 3-dimensional IDX array"},
		{"<html>Not found</html>", "not a 3-dimensional IDX array"},
		{twoImages[:4] + "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", "from 1 to 1073741824 values"},
		{twoImages[:7] + "\x00" + twoImages[8:16], "from 1 to"},
		{twoImages[:7] + "\x01" + twoImages[8:19], "has 2 labels"},
	} {
		_, err := Load(folder(t, map[string]string{testImages: c.content}))
		assert.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, err, testImages)
	}

	_, err := Load(folder(t, map[string]string{}))
	assert.ErrorContains(t, err, testImages+" is missing")
	_, err = Load(folder(t, map[string]string{testImages: twoImages, "k-" + testImages: twoImages}))
	assert.ErrorContains(t, err, "has both")
}
