// Package terminal keeps text from files and models from commanding a terminal.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable spells out the control characters of text, but for newlines and
// tabs, and the stray bytes that a terminal may take for controls.
func Printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if size == 1 {
			r = rune(text[0])
		}
		switch {
		case !unicode.IsControl(r) || r == '\n' || r == '\t':
			out.WriteString(text[:size])
		case size == 1:
			fmt.Fprintf(&out, `\x%02x`, r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
		text = text[size:]
	}
	return out.String()
}

// Name returns a name as it is or, if it would not show as one line of plain text, in quotes.
func Name(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}
