package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/internal/tabular"
)

// predictTable writes CSV: a header, and a line for each row of the files.
func (j *predictJob) predictTable(ctx context.Context, model *tabular.Model, files []string) error {
	decimal, err := parseDecimal(j.decimal)
	switch {
	case err != nil:
		return err
	case j.invert:
		return errors.New("--invert is for pictures, and this model is of a table")
	case j.data != "":
		files = []string{j.data}
	case len(files) == 0:
		return errors.New("name a CSV file with the rows to predict")
	}
	out := csv.NewWriter(j.stdout)
	header := []string{asText(model.Target.Name)}
	if model.Classifies() {
		header = append(header, "probability")
	}
	if err := out.Write(header); err != nil {
		return err
	}
	for _, path := range files {
		if err := predictFile(ctx, out, model, path, decimal); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

func predictFile(ctx context.Context, out *csv.Writer, model *tabular.Model, path string, decimal tabular.Decimal) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for p, err := range model.PredictCSV(ctx, file, decimal) {
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		line := []string{inUnitOf(model.Target, p.Value)}
		if model.Classifies() {
			line = []string{asText(p.Class), fmt.Sprintf("%.3f", slices.Max(p.Probabilities))}
		}
		if err := out.Write(line); err != nil {
			return err
		}
	}
	return nil
}

// inUnitOf prints a value of the target down to about a hundred-thousandth of its deviation.
func inUnitOf(target tabular.Column, v float64) string {
	return strconv.FormatFloat(v, 'f', min(max(5-int(math.Floor(math.Log10(target.Scale))), 0), 300), 64)
}

// asText keeps a spreadsheet from running a cell as a formula, and a terminal from obeying it.
func asText(cell string) string {
	cell = terminal.Printable(cell)
	if _, err := strconv.ParseFloat(cell, 64); err != nil && strings.IndexAny(cell, "=+-@") == 0 {
		cell = "'" + cell
	}
	// Where cells are separated by semicolons or tabs, a spreadsheet would start a new one there.
	return formulaWithin.ReplaceAllString(cell, "$1'$2")
}

var formulaWithin = regexp.MustCompile(`([;\t\n]\s*"?)([=+@-])`)
