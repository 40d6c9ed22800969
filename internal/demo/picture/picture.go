// Package picture reads the pictures that "ggml predict" classifies.
package picture

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"io"
	"os"

	"github.com/disintegration/imaging"
	"golang.org/x/image/draw"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/demo/dataset"
)

// The limits on a PNG or JPEG picture. That on a side is JPEG's own.
const (
	maxPixels = 1 << 27
	maxSide   = 1<<16 - 1
)

// Read reads a PNG or JPEG picture, turned upright, made grey and scaled to the given
// size, or an IDX file of images of that size. Invert swaps dark and light.
func Read(path string, width, height int, invert bool) (dataset.Images, error) {
	background := image.Black
	if invert {
		background = image.White
	}
	images, err := readPicture(path, width, height, background)
	if errors.Is(err, image.ErrFormat) {
		if images, err = dataset.ReadImages(path); err != nil {
			err = fmt.Errorf("expected PNG, JPEG or IDX: %w", err)
		}
	}
	if err != nil {
		return dataset.Images{}, err
	}
	if images.Width != width || images.Height != height {
		return dataset.Images{}, fmt.Errorf("%s has images of %d x %d, not %d x %d", path, images.Width, images.Height, width, height)
	}
	if invert {
		for i, v := range images.Pixels {
			images.Pixels[i] = 1 - v
		}
	}
	return images, nil
}

func readPicture(path string, width, height int, background image.Image) (dataset.Images, error) {
	file, err := os.Open(path)
	if err != nil {
		return dataset.Images{}, err
	}
	defer file.Close()
	if err := checkSize(file, width); err != nil {
		return dataset.Images{}, fmt.Errorf("%s: %w", path, err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return dataset.Images{}, err
	}
	picture, err := imaging.Decode(file, imaging.AutoOrientation(true))
	if err != nil {
		return dataset.Images{}, fmt.Errorf("%s: %w", path, err)
	}
	grey := image.NewGray(image.Rect(0, 0, width, height))
	draw.Draw(grey, grey.Rect, background, image.Point{}, draw.Src)
	draw.BiLinear.Scale(grey, grey.Rect, picture, picture.Bounds(), draw.Over, nil)
	return dataset.FromBytes(width, height, grey.Pix)
}

// checkSize reads a picture's header, and says why it cannot be decoded and scaled to the given width.
func checkSize(file io.Reader, width int) error {
	size, format, err := image.DecodeConfig(file)
	if format != "png" && format != "jpeg" {
		return cmp.Or(err, image.ErrFormat)
	}
	longest := max(size.Width, size.Height)
	if err == nil && (longest > maxSide || size.Width*size.Height > maxPixels) {
		err = fmt.Errorf("it is %d x %d, but a picture may have up to %d pixels, and %d on a side", size.Width, size.Height, maxPixels, maxSide)
	}
	// A progressive JPEG and its upright copy take the most for a pixel. Scaling keeps four float64s for each of its own.
	const decodedBytes, scaledBytes = 24, 32
	return cmp.Or(err, room.Check(size.Width*size.Height*decodedBytes+longest*width*scaledBytes))
}
