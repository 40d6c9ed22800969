package tabular

import (
	"bytes"
	"errors"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
)

// maxFooterBytes is how much may follow a row of totals.
const maxFooterBytes = 1 << 14

var summaryName = regexp.MustCompile(`^((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|average|mean|median|min|max|count):?$`)

// summaryLabel returns the key of a row's first text if it is a word such as "Total", and only numbers follow it.
func summaryLabel(cells []string) string {
	const longest = len("grand totals:")
	i := slices.IndexFunc(cells, func(cell string) bool { return cell != "" })
	if i < 0 || len(cells[i]) > longest || isDigit(rune(cells[i][0])) || !summaryName.MatchString(textKey(cells[i])) {
		return ""
	}
	for _, cell := range cells[i+1:] {
		if _, err := parseNumber(cell, Point); err != nil && !isAmong(missingMarks, cell) && !isAmong(placeholders, cell) {
			return ""
		}
	}
	return textKey(cells[i])
}

// atFooter reports whether the present row is a summary, with nothing below it but other
// summaries and notes. A label that the table also uses as a value is data.
func (r *reader) atFooter() bool {
	label := summaryLabel(r.cells)
	if label == "" || r.values[label] {
		return false
	}
	r.values[label] = true
	tail, err := r.rest.Peek(maxFooterBytes)
	if r.rows == 0 || !errors.Is(err, io.EOF) {
		return false
	}
	c := newCSV(bytes.NewReader(tail), r.csv.Comma)
	for {
		cells, err := c.Read()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		if next := summaryLabel(cells); next == label || next == "" && !r.isNote(cells) && filledLen(cells) > 0 {
			return false
		}
	}
}

// isNote reports whether a row has only its first cell of several, as a line on the table's source does.
func (r *reader) isNote(cells []string) bool { return filledLen(cells) == 1 && len(r.header) > 2 }

// A tally finds a last row of totals by its number alone, whatever it is called.
type tally struct {
	sum, largest float64
	numbers      int
	atTotal      error // if the latest number is the sum of the others
}

func (t *tally) add(r *reader, column int) {
	const leastRows, rounding = 8, 1e-4
	t.atTotal = nil
	v, err := parseNumber(r.cells[column], r.decimals[column])
	if err != nil {
		return
	}
	if t.numbers >= leastRows && math.Abs(v) > t.largest && math.Abs(v-t.sum) <= rounding*math.Abs(v) {
		t.atTotal = r.blame(column, errors.New("it is the sum of the column; remove the row of totals"))
	}
	t.sum, t.largest, t.numbers = t.sum+v, max(t.largest, math.Abs(v)), t.numbers+1
}
