package dataset

import (
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // registers the format
	_ "image/png"  // registers the format
	"io"
	"os"

	"golang.org/x/image/draw"
)

// maxPicturePixels bounds a PNG or JPEG picture.
const maxPicturePixels = 1 << 27

// ReadPictures reads a PNG or JPEG picture, made grey and scaled to the given
// size, or an IDX file of images of that size. Invert swaps dark and light.
func ReadPictures(path string, width, height int, invert bool) (Images, error) {
	background := image.Black
	if invert {
		background = image.White
	}
	images, err := readPicture(path, width, height, background)
	if errors.Is(err, image.ErrFormat) {
		if images, err = readImages(path); err != nil {
			err = fmt.Errorf("expected PNG, JPEG or IDX: %w", err)
		}
	}
	if err != nil {
		return Images{}, err
	}
	if images.Width != width || images.Height != height {
		return Images{}, fmt.Errorf("%s has images of %d x %d, not %d x %d", path, images.Width, images.Height, width, height)
	}
	if invert {
		for i, v := range images.Pixels {
			images.Pixels[i] = 1 - v
		}
	}
	return images, nil
}

func readPicture(path string, width, height int, background image.Image) (Images, error) {
	file, err := os.Open(path)
	if err != nil {
		return Images{}, err
	}
	defer file.Close()
	size, _, err := image.DecodeConfig(file)
	if err != nil {
		return Images{}, fmt.Errorf("%s: %w", path, err)
	}
	if size.Width*size.Height > maxPicturePixels {
		return Images{}, fmt.Errorf("%s is %d x %d, but a picture may have up to %d pixels", path, size.Width, size.Height, maxPicturePixels)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return Images{}, err
	}
	picture, _, err := image.Decode(file)
	if err != nil {
		return Images{}, fmt.Errorf("%s: %w", path, err)
	}
	grey := image.NewGray(image.Rect(0, 0, width, height))
	draw.Draw(grey, grey.Rect, background, image.Point{}, draw.Src)
	draw.BiLinear.Scale(grey, grey.Rect, picture, picture.Bounds(), draw.Over, nil)
	return fromBytes(width, height, grey.Pix), nil
}
