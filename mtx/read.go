package mtx

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/base/room"
)

// A ParseError says what is wrong with a file, and where. It wraps
// [errors.ErrUnsupported] for a complex matrix and [io.ErrUnexpectedEOF] for a
// file that is cut short.
type ParseError struct {
	Line int // counted from 1
	Err  error
}

// Error returns the line number and the cause.
func (e *ParseError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

// Unwrap returns the cause.
func (e *ParseError) Unwrap() error { return e.Err }

// ReadFile reads the named file as [Read] does.
func ReadFile(path string) (*Matrix, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := Read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Read reads one matrix, to the end of r. Its errors are of type [*ParseError].
//
// It accepts any line ending and letter case, blank lines and comments
// anywhere, entries in any order, and Fortran's exponents (1.5D+03, 1.5-100).
// Memory grows with the entries read, whatever size the file claims.
func Read(r io.Reader) (*Matrix, error) {
	p := parser{lines: bufio.NewScanner(r)}
	p.lines.Buffer(nil, MaxLineBytes+len("\r\n"))
	p.lines.Split(scanLines)
	err := p.parse()
	// A line that could not be read is the cause of whatever the parser made of the rest.
	switch cause := p.lines.Err(); {
	case errors.Is(cause, bufio.ErrTooLong):
		return nil, &ParseError{p.line + 1, fmt.Errorf("longer than the limit of %d bytes", MaxLineBytes)}
	case cause != nil:
		return nil, &ParseError{p.line + 1, cause}
	case err != nil:
		return nil, &ParseError{max(p.line, 1), err}
	}
	return &Matrix{p.header, p.entries}, nil
}

// scanLines splits at LF, CRLF or a lone CR.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

type parser struct {
	Matrix
	lines  *bufio.Scanner
	line   int
	fields []string // of the current line

	unsigned bool // the field is SciPy's unsigned-integer, which reads as Integer
}

func (p *parser) parse() error {
	if err := p.banner(); err != nil {
		return err
	}
	promised, err := p.size()
	if err != nil {
		return err
	}
	next := entry{row: int32(p.firstRow(0))} // the position of an array's next value
	for n := range promised {
		if !p.scan() {
			return fmt.Errorf("%w: the size line promises %d entries, but there are %d", io.ErrUnexpectedEOF, promised, n)
		}
		if p.format == Array {
			err = p.arrayValue(&next)
		} else {
			err = p.coordinateEntry()
		}
		if err != nil {
			return err
		}
	}
	if p.scan() {
		return fmt.Errorf("more than the %d entries that the size line promises", promised)
	}
	if err := p.compress(); err != nil {
		return err
	}
	return p.expandSymmetry()
}

// scan advances to the next line that holds more than a comment.
func (p *parser) scan() bool {
	for p.lines.Scan() {
		p.line++
		text, _, _ := strings.Cut(p.lines.Text(), "%")
		if p.fields = slices.AppendSeq(p.fields[:0], strings.FieldsSeq(text)); len(p.fields) > 0 {
			return true
		}
	}
	return false
}

// expect checks that the current line has a field for each name.
func (p *parser) expect(names ...string) error {
	if len(p.fields) == len(names) {
		return nil
	}
	return fmt.Errorf("found %s where %q should be, with spaces between them", quote(strings.Join(p.fields, " ")), strings.Join(names, " "))
}

func (p *parser) banner() error {
	for len(p.fields) == 0 {
		if !p.lines.Scan() {
			return fmt.Errorf("%w: the file is empty", io.ErrUnexpectedEOF)
		}
		p.line++
		p.fields = strings.Fields(strings.ToLower(strings.TrimPrefix(p.lines.Text(), "\ufeff")))
	}
	if strings.TrimLeft(p.fields[0], "%") != "matrixmarket" {
		return fmt.Errorf("a Matrix Market file is plain UTF-8 text that begins with %s, not %s", bannerWord, quote(p.lines.Text()))
	}
	words := []string{bannerWord, "matrix", "format", "field", "symmetry"}
	p.fields = p.fields[:min(len(p.fields), len(words))] // other readers pass over the rest
	if err := p.expect(words...); err != nil {
		return err
	}
	if p.fields[1] != "matrix" {
		return fmt.Errorf("%w: the object is %s, not a matrix", errors.ErrUnsupported, quote(p.fields[1]))
	}
	p.header = header{format: Format(p.fields[2]), field: Field(p.fields[3]), symmetry: Symmetry(p.fields[4])}
	switch p.field {
	case "double":
		p.field = Real
	case "unsigned-integer":
		p.field, p.unsigned = Integer, true
	}
	return p.check()
}

// size reads the size line and returns how many entries should follow.
func (p *parser) size() (int, error) {
	if !p.scan() {
		return 0, fmt.Errorf("%w: there is no size line", io.ErrUnexpectedEOF)
	}
	names := []string{"rows", "columns", "entries"}
	if p.format == Array {
		names = names[:2]
	}
	if err := p.expect(names...); err != nil {
		return 0, err
	}
	var sizes [3]int
	for i, text := range p.fields {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return 0, fmt.Errorf("%s is not a number of %s", quote(text), names[i])
		}
		sizes[i] = n
	}
	p.rows, p.cols = sizes[0], sizes[1]
	if p.format == Array {
		return p.arrayLen(), p.check()
	}
	return sizes[2], p.check()
}

// arrayValue stores the current line's value at next, and advances next.
func (p *parser) arrayValue(next *entry) (err error) {
	if err = p.expect("value"); err != nil {
		return err
	}
	if next.value, err = p.value(p.fields[0]); err != nil {
		return err
	}
	if next.value != 0 {
		err = p.add(*next)
	}
	if next.row++; int(next.row) == p.rows {
		next.col++
		next.row = int32(p.firstRow(int(next.col)))
	}
	return err
}

func (p *parser) coordinateEntry() (err error) {
	names := []string{"row", "column", "value"}
	if p.field == Pattern {
		names = names[:2]
	}
	if err = p.expect(names...); err != nil {
		return err
	}
	e := entry{value: 1}
	if e.row, err = index("row", p.fields[0], p.rows); err != nil {
		return err
	}
	if e.col, err = index("column", p.fields[1], p.cols); err != nil {
		return err
	}
	if p.field != Pattern {
		if e.value, err = p.value(p.fields[2]); err != nil {
			return err
		}
	}
	if p.symmetry == SkewSymmetric && e.row == e.col && e.value != 0 {
		return errors.New("the diagonal of a skew-symmetric matrix must be zero")
	}
	return p.add(e)
}

func (p *parser) add(e entry) error {
	if n := len(p.entries); n == cap(p.entries) {
		longer, err := room.Make[entry](n + n/2 + 16)
		if err != nil {
			return err
		}
		p.entries = longer[:copy(longer, p.entries)]
	}
	p.entries = append(p.entries, e)
	return nil
}

// index parses an index that counts from 1 and returns it counted from 0.
func index(name, text string, limit int) (int32, error) {
	i, err := strconv.ParseInt(text, 10, 32)
	if err != nil || i < 1 || int(i) > limit {
		return 0, fmt.Errorf("%s %s is not a whole number from 1 to %d", name, quote(text), limit)
	}
	return int32(i - 1), nil
}

func (p *parser) value(text string) (float64, error) {
	decimal := withExponentE(text)
	v, err := strconv.ParseFloat(decimal, 64)
	if err != nil && notANumber.MatchString(text) {
		v, err = math.NaN(), nil
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s is too large for a float64", quote(text))
	case err != nil || strings.ContainsAny(text, "_xX"): // which only Go's own numbers have
		return 0, fmt.Errorf("%s is not a number such as -1234.5 or 1.2e3", quote(text))
	case p.unsigned && v < 0:
		return 0, fmt.Errorf("%s is negative, and the banner says unsigned", quote(text))
	case p.field == Integer && !isInteger(v):
		return 0, fmt.Errorf("%s is not an integer, as the banner says it is", quote(text))
	case p.field == Integer && !isExact(v, decimal):
		return 0, fmt.Errorf("a float64 cannot hold the integer %s exactly; to round it, declare the field real", quote(text))
	}
	return v, nil
}

// notANumber matches the ways in which C libraries print NaN.
var notANumber = regexp.MustCompile(`(?i)^[-+]?nan(\(\w*\))?$`)

// isExact reports whether the whole number v is just what the text says.
func isExact(v float64, text string) bool {
	const everyIntegerBelow = 1 << 53
	if math.Abs(v) < everyIntegerBelow {
		return true
	}
	exact, ok := new(big.Rat).SetString(text)
	return ok && exact.Cmp(new(big.Rat).SetFloat64(v)) == 0
}

// withExponentE rewrites Fortran's exponents, which have a D for the E or,
// when they are three digits long, no letter at all.
func withExponentE(text string) string {
	if i := strings.IndexAny(text, "dD"); i >= 0 {
		return text[:i] + "e" + text[i+1:]
	}
	if i := len(text) - len("-100"); i > 0 && (text[i] == '-' || text[i] == '+') && !strings.ContainsAny(text, "eE") && strings.Contains(text, ".") {
		return text[:i] + "e" + text[i:]
	}
	return text
}

func isInteger(v float64) bool { return v == math.Trunc(v) && !math.IsInf(v, 0) }

// expandSymmetry adds the entries that the file left out. A file may list either
// of two mirrored entries, but not both: their sum might be meant, or either one.
func (p *parser) expandSymmetry() error {
	if p.symmetry == General {
		return nil
	}
	listed := p.Matrix
	for _, e := range listed.entries {
		if e.row == e.col {
			continue
		}
		if e.row < e.col {
			if _, both := listed.find(e.col, e.row); both {
				return fmt.Errorf("the file has listed both (%d,%d) and (%[2]d,%[1]d); list one triangle, or declare the matrix general", e.row+1, e.col+1)
			}
		}
		if err := p.add(p.mirror(e)); err != nil {
			return err
		}
	}
	slices.SortFunc(p.entries, byPosition)
	return nil
}
