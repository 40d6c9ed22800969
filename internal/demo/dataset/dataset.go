// Package dataset loads labelled grey images for the commands and examples:
// the embedded handwritten digits, or a folder of MNIST-style IDX files.
package dataset

import "slices"

// Images is a list of labelled images of one size.
type Images struct {
	Width, Height int
	// Pixels holds one image after another, each row by row, scaled to [0, 1].
	Pixels []float32
	// Labels holds each image's class, from 0.
	Labels []int32
}

// Len returns the number of images.
func (m Images) Len() int { return len(m.Pixels) / (m.Width * m.Height) }

// OneHot returns, for each image, a row of the given length that is 1 at its label and 0 elsewhere.
func (m Images) OneHot(classes int) []float32 {
	rows := make([]float32, len(m.Labels)*classes)
	for i, label := range m.Labels {
		rows[i*classes+int(label)] = 1
	}
	return rows
}

// Dataset is a classification task.
type Dataset struct {
	Train, Test Images
	// Credit names the authors and licence of embedded data.
	Credit string
}

// Classes returns one more than the largest label.
func (d *Dataset) Classes() int {
	return 1 + int(max(slices.Max(d.Train.Labels), slices.Max(d.Test.Labels)))
}

// Load reads a folder of IDX files, or returns the embedded digits when dir is empty.
func Load(dir string) (*Dataset, error) {
	if dir == "" {
		return digits()
	}
	return readFolder(dir)
}
