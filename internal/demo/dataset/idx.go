package dataset

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ggml/ggml/internal/base/room"
)

// maxIDXValues bounds the values in one IDX file. As float32 they take 4 GiB.
const maxIDXValues = 1 << 30

func readFolder(dir string) (*Dataset, error) {
	train, err := readPart(dir, "train", "train")
	if err != nil {
		return nil, err
	}
	test, err := readPart(dir, "t10k", "t10k|test")
	if err != nil {
		return nil, err
	}
	if train.Width != test.Width || train.Height != test.Height {
		return nil, fmt.Errorf("%s: the training images are %d x %d, but the test images are %d x %d",
			dir, train.Width, train.Height, test.Width, test.Height)
	}
	return &Dataset{Train: train, Test: test}, nil
}

// readPart reads the images and labels whose file names hold one of words.
func readPart(dir, usualWord, words string) (Images, error) {
	imagePath, err := findFile(dir, usualWord+"-images-idx3-ubyte", "("+words+")-images[-.]idx3")
	if err != nil {
		return Images{}, err
	}
	labelPath, err := findFile(dir, usualWord+"-labels-idx1-ubyte", "("+words+")-labels[-.]idx1")
	if err != nil {
		return Images{}, err
	}
	images, err := ReadImages(imagePath)
	if err != nil {
		return Images{}, err
	}
	_, labels, err := readIDX(labelPath, 1)
	if err != nil {
		return Images{}, err
	}
	if len(labels) != images.Len() {
		return Images{}, fmt.Errorf("%s has %d labels, but %s has %d images", labelPath, len(labels), imagePath, images.Len())
	}
	images.Labels = make([]int32, len(labels))
	for i, label := range labels {
		images.Labels[i] = int32(label)
	}
	return images, nil
}

// findFile returns the file in dir whose name has the given stem, in any letter
// case and after any prefix, as in emnist-digits-test-images-idx3-ubyte.gz.
// A file and its gzipped copy count as one.
func findFile(dir, usualName, stem string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	pattern := regexp.MustCompile(`(?i)^([^.].*)?` + stem + `-ubyte(\.gz)?$`)
	found := ""
	for _, entry := range entries {
		switch name := entry.Name(); {
		case entry.IsDir() || !pattern.MatchString(name):
		case found == "":
			found = name
		case !strings.EqualFold(name, found+".gz"):
			return "", fmt.Errorf("%s has both %q and %q: keep one data set in a folder", dir, found, name)
		}
	}
	if found == "" {
		return "", fmt.Errorf("%s is missing, with or without .gz", filepath.Join(dir, usualName))
	}
	return filepath.Join(dir, found), nil
}

// ReadImages reads one IDX file of images. The result has no labels.
func ReadImages(path string) (Images, error) {
	dims, values, err := readIDX(path, 3)
	if err != nil {
		return Images{}, err
	}
	return FromBytes(int(dims[2]), int(dims[1]), values)
}

// FromBytes returns unlabelled images whose pixels go from 0 to 255.
func FromBytes(width, height int, values []byte) (Images, error) {
	pixels, err := room.Make[float32](len(values))
	for i := range pixels {
		pixels[i] = float32(values[i]) / 255
	}
	return Images{Width: width, Height: height, Pixels: pixels}, err
}

func readIDX(path string, rank int) (dims []uint32, values []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	dims, values, err = decodeIDX(bufio.NewReader(file), rank)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil, fmt.Errorf("%s is truncated", path)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return dims, values, nil
}

// decodeIDX reads an array of unsigned bytes. It goes by content, because
// browsers unpack a download and leave ".gz" in its name.
func decodeIDX(file *bufio.Reader, rank int) (dims []uint32, values []byte, err error) {
	const gzipMagic, unsignedBytes = "\x1f\x8b", 0x0800

	var r io.Reader = file
	if start, _ := file.Peek(len(gzipMagic)); string(start) == gzipMagic {
		if r, err = gzip.NewReader(file); err != nil {
			return nil, nil, err
		}
	}
	var magic uint32
	if err := binary.Read(r, binary.BigEndian, &magic); err != nil {
		return nil, nil, err
	}
	if want := uint32(unsignedBytes + rank); magic != want {
		return nil, nil, fmt.Errorf("not a %d-dimensional IDX array of bytes: it starts with %08x, not %08x", rank, magic, want)
	}
	dims = make([]uint32, rank)
	if err := binary.Read(r, binary.BigEndian, dims); err != nil {
		return nil, nil, err
	}
	size := uint64(1)
	for _, n := range dims {
		if size *= uint64(n); size == 0 || size > maxIDXValues {
			return nil, nil, fmt.Errorf("its dimensions are %v, but a file must hold from 1 to %d values", dims, maxIDXValues)
		}
	}
	values, err = readExactly(r, int(size))
	if err != nil {
		return nil, nil, err
	}
	// Asking for one byte more finds trailing data and verifies the gzip checksum.
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return nil, nil, cmp.Or(err, fmt.Errorf("it has more data than its dimensions %v allow", dims))
	}
	return dims, values, nil
}

// readExactly takes memory as the bytes arrive, since a file may claim more than it has.
func readExactly(r io.Reader, size int) (data []byte, err error) {
	for len(data) < size && err == nil {
		had := data
		if data, err = room.Make[byte](min(size, 4*len(had)+1<<20)); err == nil {
			_, err = io.ReadFull(r, data[copy(data, had):])
		}
	}
	return data, err
}
