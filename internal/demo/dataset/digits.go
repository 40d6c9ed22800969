package dataset

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"strconv"
)

// digitsCredit belongs to digits.csv.gz, which is scikit-learn's copy, unchanged.
const digitsCredit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak " +
	"(UCI Machine Learning Repository, 1998), CC BY 4.0"

// Each row is an 8 by 8 image with pixels from 0 to 16, then its label.
//
//go:embed digits.csv.gz
var digitsCSV []byte

// digits returns the 1,797 embedded images, with every fifth one held out for testing.
func digits() (*Dataset, error) {
	const side, white, testEvery = 8, 16, 5

	text, err := gzip.NewReader(bytes.NewReader(digitsCSV))
	if err != nil {
		return nil, err
	}
	rows, err := csv.NewReader(text).ReadAll()
	if err != nil {
		return nil, err
	}
	empty := Images{Width: side, Height: side}
	d := &Dataset{Train: empty, Test: empty, Credit: digitsCredit}
	for i, row := range rows {
		part := &d.Train
		if i%testEvery == testEvery-1 {
			part = &d.Test
		}
		for column, field := range row {
			value, err := strconv.ParseUint(field, 10, 8)
			if err != nil {
				return nil, err
			}
			if column < side*side {
				part.Pixels = append(part.Pixels, float32(value)/white)
			} else {
				part.Labels = append(part.Labels, int32(value))
			}
		}
	}
	return d, nil
}
