package tabular

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/currency"
)

// cutUnit splits a text such as "12.5 kg", "R$ 3" or "CHF 20" into its number and its unit, which is empty if it has none.
func cutUnit(text string) (number, unit string) {
	const longest = 12
	isPart := func(r rune) bool { return !isDigit(r) && !strings.ContainsRune("+-−(.,", r) }
	if number = strings.TrimLeftFunc(text, isPart); number != text {
		// Before a number, anything but a currency makes a code of it.
		unit = strings.TrimSpace(strings.TrimSuffix(text, number))
		if _, err := currency.ParseISO(unit); err != nil && !strings.HasSuffix(unit, "$") {
			return text, ""
		}
	} else {
		number = strings.TrimRightFunc(text, func(r rune) bool { return !isDigit(r) })
		unit = strings.TrimSpace(text[len(number):])
	}
	if len(unit) > longest || !strings.ContainsFunc(unit, unicode.IsLetter) {
		return text, ""
	}
	return number, unit
}

// parseMeasure reads a number that has the given unit, or none.
func parseMeasure(c cell, unit string) (float64, error) {
	number, found := cutUnit(c.text)
	if found != "" && !strings.EqualFold(found, unit) {
		return 0, fmt.Errorf("is not a number of %q", unit)
	}
	return parseNumber(number, c.decimal)
}

// measures is what a column's texts come to as numbers with a unit, which is the first that is met.
type measures struct {
	moments
	unit      string
	ambiguous int
	bad       error // the first text that is no such number, with its place
}

func (m *measures) add(r *reader, column int) {
	c := r.cell(column)
	if m.bad != nil && m.unit == "" {
		return
	}
	if m.unit == "" {
		_, unit := cutUnit(c.text)
		m.unit = strings.Clone(unit)
	}
	v, err := parseMeasure(c, m.unit)
	if err == nil {
		m.moments.add(v)
		return
	}
	if errors.Is(err, errAmbiguous) {
		m.ambiguous++
	}
	if m.bad == nil {
		m.bad = r.blame(column, fmt.Errorf("%.40q %w", c.text, err))
	}
}

// takeUnit makes numbers of a column's texts if nearly all have one unit, and they are more than a few categories.
func (p *profile) takeUnit() {
	m := p.measures
	if p.numbers > 0 || p.textLevels <= fewValues || 10*(m.numbers+m.ambiguous) < 9*p.texts {
		return
	}
	p.moments, p.notNumber, p.unit = m.moments, m.bad, m.unit
}
