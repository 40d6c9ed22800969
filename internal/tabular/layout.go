package tabular

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// A layout is a guess at a file's separator and at which row is its header.
type layout struct {
	separator rune
	start     int // the header's first byte
	width     int
	// How many of the header's cells are wanted names, and how many are not empty.
	matches, filled int
}

// findLayout returns the guess with the most wanted names, and then with the most columns.
func findLayout(head []byte, wanted []string) (best layout) {
	isWanted := map[string]bool{}
	for _, name := range wanted {
		isWanted[looseName(name)] = true
	}
	for _, separator := range ",;\t|" {
		l := findHeader(head, separator, isWanted)
		if best.separator == 0 || cmp.Or(l.matches-best.matches, l.filled-best.filled) > 0 {
			best = l
		}
	}
	return best
}

// findHeader returns the first row with the most wanted names, passing over titles, which have few cells.
func findHeader(head []byte, separator rune, isWanted map[string]bool) layout {
	var rows []layout
	fullest := 0
	c := newCSV(bytes.NewReader(head), separator)
	for c.LazyQuotes = true; len(rows) <= maxTitleLines; {
		l := layout{separator: separator, start: int(c.InputOffset())}
		cells, err := c.Read()
		if err != nil {
			break
		}
		l.width = len(cells)
		for _, cell := range cells {
			if strings.TrimSpace(cell) != "" {
				l.filled++
			}
			if isWanted[looseName(cell)] {
				l.matches++
			}
		}
		rows, fullest = append(rows, l), max(fullest, l.filled)
	}
	rows = slices.DeleteFunc(rows, func(l layout) bool { return 2*l.filled < fullest || l.filled == 0 })
	if len(rows) == 0 {
		return layout{separator: separator}
	}
	return slices.MaxFunc(rows, func(a, b layout) int { return a.matches - b.matches })
}

// decimals returns the decimal mark of each column: the one given, or that of
// its own numbers in the head of the file, or that of all the numbers there.
func (l layout) decimals(head []byte, given Decimal) []Decimal {
	columns, all := make([]votes, l.width), votes{}
	c := newCSV(bytes.NewReader(head[l.start:]), l.separator)
	for cells, err := c.Read(); err == nil; cells, err = c.Read() {
		for i, cell := range cells[:min(len(cells), l.width)] {
			columns[i].add(strings.TrimSpace(cell))
		}
	}
	for _, v := range columns {
		all.point, all.comma = all.point+v.point, all.comma+v.comma
	}
	usual := likelyPoint
	if l.separator == ';' { // what spreadsheets write where the comma is the decimal mark
		usual = Unknown
	}
	decimals := make([]Decimal, l.width)
	for i, v := range columns {
		decimals[i] = cmp.Or(given, v.winner(), all.winner(), usual)
	}
	return decimals
}
