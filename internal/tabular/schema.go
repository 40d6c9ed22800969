// Package tabular learns to predict one column of a CSV file from the others.
// It serves "ggml train" and "ggml predict", and package table.
//
// A row passes through three forms. Its cells are text. Encoded, it has one
// float32 for each column in use, so that a large table fits in memory. Only a
// batch is spread out into features, with one for each category.
package tabular

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// A cell is trimmed text, and how to read a number in it.
type cell struct {
	text    string
	decimal Decimal
}

// key returns what the spellings of one category have in common.
func (c cell) key() string {
	if v, err := parseNumber(c.text, c.decimal); err == nil {
		return numberKey(v)
	}
	return textKey(c.text)
}

// textKey makes texts equal that differ in letter case, in their blanks, or in how Unicode spells a letter.
func textKey(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		text = strings.Join(strings.Fields(norm.NFKC.String(text)), " ")
	}
	return strings.ToLower(text)
}

func numberKey(v float64) string { return strconv.FormatFloat(v+0, 'g', -1, 64) } // adding turns -0 into 0

// A Kind is what is made of a column.
type Kind string

// The kinds.
const (
	Number   Kind = "number"
	Category Kind = "category"
	Date     Kind = "date"
	LeftOut  Kind = "left out"
)

// A Column says how to encode the cells under one name.
type Column struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	Note string `json:"note"` // for the user: what was found, or why it is left out

	// A number is shifted and scaled. If it has gaps, a second feature marks them.
	Mean  float64 `json:"mean,omitzero"`
	Scale float64 `json:"scale,omitzero"`
	Gaps  bool    `json:"gaps,omitzero"`
	Unit  string  `json:"unit,omitzero"` // which its cells may spell out

	// A date is a number of days, with two more features for each period of the calendar.
	Periods []float64 `json:"periods,omitzero"`
	Order   DateOrder `json:"order,omitzero"`

	// The categories by their keys, commonest first, with "" for a missing value; and for a target, their names.
	Keys  []string `json:"keys,omitzero"`
	Names []string `json:"names,omitzero"`

	index map[string]int // of Keys
}

// width returns the number of the column's features, or of a target's scores.
func (c *Column) width() int {
	switch {
	case c.Kind == Category:
		return len(c.Keys)
	case c.Kind == Date:
		return 2 + 2*len(c.Periods)
	case c.Gaps:
		return 2
	}
	return 1
}

// A Schema is all that was learnt about a table's columns.
type Schema struct {
	Target  Column   `json:"target"`
	Columns []Column `json:"columns"`          // the others, in the file's order
	Missing []string `json:"missing,omitzero"` // the user's own ways to say that there is no value

	inputs   []*Column // those that are not left out, by name, so that the file's order does not matter
	features int
}

// prepare fills in what is not stored.
func (s *Schema) prepare() {
	s.inputs, s.features = nil, 0
	for i := range s.Columns {
		if c := &s.Columns[i]; c.Kind != LeftOut {
			s.inputs, s.features = append(s.inputs, c), s.features+c.width()
		}
	}
	slices.SortStableFunc(s.inputs, func(a, b *Column) int { return strings.Compare(looseName(a.Name), looseName(b.Name)) })
	for _, c := range append([]*Column{&s.Target}, s.inputs...) {
		c.index = make(map[string]int, len(c.Keys))
		for i, key := range c.Keys {
			c.index[key] = i
		}
	}
}

// InputNames returns the names of the columns that a prediction needs.
func (s *Schema) InputNames() []string {
	names := make([]string, len(s.inputs))
	for i, c := range s.inputs {
		names[i] = c.Name
	}
	return names
}

// Classifies reports whether the target is a class, and not a number.
func (s *Schema) Classifies() bool { return s.Target.Kind == Category }

var (
	// missingMarks say that there is no value, in any column.
	missingMarks = []string{"", "NA", "N/A", "N.A.", "#N/A", "<NA>", "NaN", "null", `\N`, "?"}
	// placeholders say so among numbers. Elsewhere they may be categories.
	placeholders = []string{"none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "#DIV/0!", "#NUM!", "#VALUE!"}
)

func isAmong(marks []string, text string) bool {
	return slices.ContainsFunc(marks, func(mark string) bool { return len(mark) == len(text) && strings.EqualFold(mark, text) })
}

func (s *Schema) isMissing(text string) bool {
	return isAmong(missingMarks, text) || isAmong(s.Missing, text)
}

// unseen is the encoding of a category that has no feature. That of a missing number is NaN.
const unseen = -1

// farthest bounds a scaled number, so that no finite cell makes a prediction overflow.
const farthest = 1e6

func (s *Schema) encode(column *Column, c cell) (float32, error) {
	missing := s.isMissing(c.text)
	if column.Kind == Category {
		key := ""
		if !missing {
			key = c.key()
		}
		if i, ok := column.index[key]; ok {
			return float32(i), nil
		}
		return unseen, nil
	}
	v, err := column.parse(c)
	switch {
	case missing || err != nil && isAmong(placeholders, c.text):
		return float32(math.NaN()), nil
	case err != nil:
		return 0, fmt.Errorf("%.40q %w", c.text, err)
	case column.Kind == Date: // not scaled, so that whole days stay exact
		return float32(v - column.Mean), nil
	}
	return float32(min(max((v-column.Mean)/column.Scale, -farthest), farthest)), nil
}

func (c *Column) parse(given cell) (float64, error) {
	if c.Kind == Date {
		days, _, err := parseDate(given.text, c.Order)
		return days, err
	}
	if c.Unit != "" {
		return parseMeasure(given, c.Unit)
	}
	return parseNumber(given.text, given.decimal)
}

// encodeRow appends the reader's present row, whose inputs are at the given places.
func (s *Schema) encodeRow(encoded []float32, r *reader, places []int) ([]float32, error) {
	for i, column := range s.inputs {
		v, err := s.encode(column, r.cell(places[i]))
		if err != nil {
			return nil, r.blame(places[i], err)
		}
		encoded = append(encoded, v)
	}
	return encoded, nil
}

// A feature is an input of the model that is not zero.
type feature struct {
	at    int32
	value float32
}

// spread appends the features of an encoded row. A missing number counts as the mean.
func (s *Schema) spread(features []feature, encoded []float32) []feature {
	at := int32(0)
	for i, column := range s.inputs {
		switch v := encoded[i]; {
		case column.Kind == Category:
			if v != unseen {
				features = append(features, feature{at + int32(v), 1})
			}
		case math.IsNaN(float64(v)):
			if column.Gaps {
				features = append(features, feature{at + 1, 1})
			}
		case column.Kind == Date:
			features = column.spreadDate(features, at, v)
		default:
			features = append(features, feature{at, v})
		}
		at += int32(column.width())
	}
	return features
}
