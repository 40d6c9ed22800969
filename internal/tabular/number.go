package tabular

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Decimal says how to read a number such as 1,234 or 1.234, whose mark may set off decimals or thousands.
type Decimal int

// The ways to read such a number. Any other number shows its own way.
const (
	Unknown     Decimal = iota // refuse both
	Point                      // 1.234 has decimals
	Comma                      // 1,234 has decimals
	likelyPoint                // 1.234 has decimals, and 1,234 is refused
)

var (
	errNoNumber  = errors.New("is not a number")
	errAmbiguous = errors.New("may have decimals or thousands; write it without a mark for thousands, or say which with --decimal")
)

// parseNumber reads a finite number as people and spreadsheets write it.
func parseNumber(text string, decimal Decimal) (float64, error) {
	withPoint, pointFits := numberWith(text, '.')
	if pointFits && (decimal == Point || !strings.ContainsAny(text, ".,")) {
		return withPoint, nil
	}
	withComma, commaFits := numberWith(text, ',')
	switch {
	case !pointFits && !commaFits:
		return 0, errNoNumber
	case !commaFits, pointFits && decimal == likelyPoint && strings.Contains(text, "."):
		return withPoint, nil
	case !pointFits, decimal == Comma:
		return withComma, nil
	}
	return 0, errAmbiguous
}

// numberWith reads a number that has the given decimal mark, if any. It may
// have groups of thousands, a currency or percent sign, and brackets for a minus.
func numberWith(text string, mark rune) (float64, bool) {
	plain := func(r rune) bool { return isDigit(r) || r == mark || r == '-' || r == '+' || r == 'e' || r == 'E' }
	scale := 1.0
	if strings.ContainsFunc(text, func(r rune) bool { return !plain(r) }) {
		text, scale = undressed(text)
		whole, rest := text, ""
		if i := strings.IndexRune(text, mark); i >= 0 {
			whole, rest = text[:i], text[i:]
		}
		whole, ok := ungrouped(whole)
		if text = whole + rest; !ok || strings.ContainsFunc(rest, func(r rune) bool { return !plain(r) }) {
			return 0, false
		}
	}
	if !strings.ContainsFunc(text, isDigit) { // spares ParseFloat the making of an error
		return 0, false
	}
	v, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	return v / scale, err == nil && !math.IsInf(v, 0)
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

func isCurrency(r rune) bool { return unicode.Is(unicode.Sc, r) }

// undressed returns a number without its signs and brackets, and what they divide it by.
func undressed(text string) (string, float64) {
	trim := func() {
		text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || isCurrency(r) })
	}
	if quoted, ok := strings.CutPrefix(text, `="`); ok { // two ways to keep a spreadsheet from reformatting a cell
		text = strings.TrimSuffix(quoted, `"`)
	}
	text = strings.TrimPrefix(text, "'")
	if strings.ContainsFunc(text, isCurrency) && strings.Trim(strings.TrimFunc(text, isCurrency), " \u00a0") == "-" { // an accountant's zero
		return "0", 1
	}
	scale := 1.0
	if trim(); strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")") {
		text, scale = text[1:len(text)-1], -1
	} else if rest, ok := strings.CutPrefix(strings.Replace(text, "−", "-", 1), "-"); ok {
		text, scale = rest, -1
	}
	if rest, ok := strings.CutSuffix(strings.TrimPrefix(text, "+"), "%"); ok {
		text, scale = rest, scale*100
	} else {
		text = rest
	}
	trim()
	return text, scale
}

// ungrouped returns the digits of a whole number such as 1234, 1,234,567, 1 234 or India's 12,34,567.
func ungrouped(whole string) (string, bool) {
	i := strings.IndexFunc(whole, func(r rune) bool { return !isDigit(r) })
	if i < 0 {
		return whole, true
	}
	separator, _ := utf8.DecodeRuneInString(whole[i:])
	if i < 1 || i > 3 || whole[0] == '0' || !strings.ContainsRune(",. '’\u00a0\u202f", separator) {
		return "", false
	}
	groups := strings.Split(whole, string(separator))
	for k, group := range groups[1:] {
		if len(group) != 3 && (len(group) != 2 || k == len(groups)-2 || separator != ',') {
			return "", false
		}
	}
	digits := strings.Join(groups, "")
	return digits, !strings.ContainsFunc(digits, func(r rune) bool { return !isDigit(r) })
}

// votes counts the cells that make sense with only one of the decimal marks.
type votes struct{ point, comma int }

func (v *votes) add(cell string) {
	_, pointFits := numberWith(cell, '.')
	switch _, commaFits := numberWith(cell, ','); {
	case pointFits && !commaFits:
		v.point++
	case commaFits && !pointFits:
		v.comma++
	}
}

func (v votes) winner() Decimal {
	switch {
	case v.point > v.comma:
		return Point
	case v.comma > v.point:
		return Comma
	}
	return Unknown
}
