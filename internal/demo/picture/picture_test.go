package picture_test

import (
	"bytes"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/demo/picture"
)

func saved(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "picture")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAPhotoIsTurnedAsItsCameraSays(t *testing.T) {
	// As stored, the top left corner is white and the top right is grey.
	stored := image.NewGray(image.Rect(0, 0, 64, 32))
	for x := range 64 {
		for y := range 16 {
			stored.SetGray(x, y, color.Gray{uint8(255 - x/32*128)})
		}
	}
	var plain bytes.Buffer
	require.NoError(t, jpeg.Encode(&plain, stored, nil))
	// The corners that are white and grey when shown, row by row, for the orientations 1 to 8 of Exif.
	for i, want := range [][2]int{{0, 1}, {1, 0}, {3, 2}, {2, 3}, {0, 2}, {1, 3}, {3, 1}, {2, 0}} {
		exif := []byte("\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00?\x00\x00\x00\x00\x00\x00")
		exif[bytes.IndexByte(exif, '?')] = byte(i + 1)
		got, err := picture.Read(saved(t, slices.Insert(bytes.Clone(plain.Bytes()), 2, exif...)), 2, 2, false)
		require.NoError(t, err)
		ranked := slices.Sorted(slices.Values(got.Pixels))
		assert.Equal(t, want, [2]int{slices.Index(got.Pixels, ranked[3]), slices.Index(got.Pixels, ranked[2])}, "orientation %d", i+1)
	}
}

func TestALongSideIsRefusedFromTheHeader(t *testing.T) {
	for _, size := range []image.Point{{1, 1 << 16}, {1 << 16, 1}} {
		var file bytes.Buffer
		require.NoError(t, png.Encode(&file, image.NewGray(image.Rectangle{Max: size})))
		_, err := picture.Read(saved(t, file.Bytes()[:40]), 8, 8, false)
		assert.ErrorContains(t, err, "65535 on a side")
	}
}
