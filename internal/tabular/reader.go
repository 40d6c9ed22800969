package tabular

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a file.
const (
	maxHeadBytes  = 1 << 20 // in which the header must end
	maxTitleLines = 100     // above the header
	maxRowBytes   = 1 << 24
)

// A reader gives the rows of a CSV file, however it was saved.
type reader struct {
	header   []string
	decimals []Decimal // for each column
	cells    []string  // of the present row

	rows   int             // of data, so far
	footer int             // the line of a closing row of totals, once it is met
	values map[string]bool // keys that are known to be data, though they may read like "total"

	csv     *csv.Reader
	rest    *bufio.Reader // what csv has yet to parse
	input   *rowLimiter
	skipped int // lines above the header
}

// newReader finds the separator and the header of a file by the names of the
// columns that are wanted from it. The decimal mark is found too, if Unknown.
func newReader(file io.Reader, wanted []string, decimal Decimal) (*reader, error) {
	text := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxHeadBytes)
	head, err := text.Peek(maxHeadBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if bytes.IndexByte(head, 0) >= 0 {
		return nil, errors.New("it is not a text file; save the table as CSV in UTF-8")
	}
	r := &reader{input: &rowLimiter{r: text, left: maxRowBytes}, values: map[string]bool{}}
	if bytes.Count(head, []byte("\r")) > 2*bytes.Count(head, []byte("\n"))+1 || !bytes.Contains(head, []byte("\n")) {
		head, r.input.returnsEndLines = bytes.ReplaceAll(head, []byte("\r"), []byte("\n")), true
	}
	if err == nil { // the head stops within a line
		if head = head[:bytes.LastIndexByte(head, '\n')+1]; len(head) == 0 {
			return nil, fmt.Errorf("line 1 is past the limit of %d bytes for a header", maxHeadBytes)
		}
	}
	l := findLayout(head, wanted)
	r.skipped = bytes.Count(head[:l.start], []byte("\n"))
	decimals := l.decimals(head, decimal)
	if _, err := text.Discard(l.start); err != nil {
		return nil, err
	}
	r.rest = bufio.NewReaderSize(r.input, maxFooterBytes)
	r.csv = newCSV(r.rest, l.separator)
	if err := r.read(); err != nil {
		return nil, cmp.Or(ignoreEOF(err), errors.New("the file is empty"))
	}
	r.header = slices.Clone(r.cells[:filledLen(r.cells)])
	r.decimals = decimals
	return r, nil
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func newCSV(input io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(input)
	c.Comma, c.FieldsPerRecord, c.ReuseRecord = separator, -1, true
	c.TrimLeadingSpace = separator != '\t' // which it would trim too
	return c
}

// filledLen returns the number of cells up to the last that is not empty.
func filledLen(cells []string) (n int) {
	for n = len(cells); n > 0 && cells[n-1] == ""; {
		n--
	}
	return n
}

// read moves to the next row that is not blank, and trims its cells.
func (r *reader) read() (err error) {
	for r.cells = nil; filledLen(r.cells) == 0; {
		r.input.left = maxRowBytes
		if r.cells, err = r.csv.Read(); err != nil {
			if bad, ok := errors.AsType[*csv.ParseError](err); ok {
				return fmt.Errorf("line %d, column %s: %w; put the cell in quotes, and double each quote in it",
					r.skipped+bad.StartLine, r.columnName(len(r.cells)), bad.Err)
			}
			if errors.Is(err, errLongRow) && len(r.cells) > 0 {
				return r.blame(0, err)
			}
			return err
		}
		for i, cell := range r.cells {
			if r.cells[i] = strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff")); !utf8.ValidString(cell) {
				return r.blame(i, fmt.Errorf("%.40q is not UTF-8, but perhaps Windows-1252 or Latin-1; save the table as CSV UTF-8", cell))
			}
		}
	}
	return nil
}

// next moves to the next row of data, or returns io.EOF.
func (r *reader) next() error {
	for {
		if err := r.read(); err != nil {
			return err
		}
		switch have, want := len(r.cells), len(r.header); {
		case r.atFooter():
			r.footer = r.line(0)
			return io.EOF
		case have < want:
			return r.blame(have, fmt.Errorf("the row ends after %d of the header's %d cells", have, want))
		case filledLen(r.cells) > want:
			return r.blame(filledLen(r.cells)-1, fmt.Errorf("the header has only %d cells; put a cell that holds %q in quotes", want, r.csv.Comma))
		}
		if !slices.EqualFunc(r.cells[:len(r.header)], r.header, strings.EqualFold) { // files that were joined repeat it
			r.rows++
			return nil
		}
	}
}

// cell returns a cell of the present row.
func (r *reader) cell(column int) cell { return cell{r.cells[column], r.decimals[column]} }

// blame puts a place in the present row before an error.
func (r *reader) blame(column int, err error) error {
	return fmt.Errorf("line %d, column %s: %w", r.line(column), r.columnName(column), err)
}

func (r *reader) line(column int) int {
	line, _ := r.csv.FieldPos(min(column, len(r.cells)-1))
	return r.skipped + line
}

func (r *reader) columnName(i int) string {
	if i < len(r.header) && r.header[i] != "" {
		return fmt.Sprintf("%.80q", r.header[i])
	}
	return fmt.Sprint(i + 1)
}

var nameFolder = strings.NewReplacer(" ", "_", "-", "_")

// looseName is textKey, but also for names that differ in how their words are joined.
func looseName(name string) string {
	return nameFolder.Replace(textKey(name))
}

// findColumns returns where each wanted name is in header: as it is spelled or, failing that, loosely.
func findColumns(header, wanted []string) ([]int, error) {
	exact, loose := map[string][]int{}, map[string][]int{}
	for i, name := range header {
		exact[name], loose[looseName(name)] = append(exact[name], i), append(loose[looseName(name)], i)
	}
	places := make([]int, len(wanted))
	for i, name := range wanted {
		found := exact[name]
		if found == nil {
			found = loose[looseName(name)]
		}
		switch len(found) {
		case 0:
			return nil, fmt.Errorf("there is no column %.80q; the columns are %s", name, quotedList(header))
		case 1:
			places[i] = found[0]
		default:
			return nil, fmt.Errorf("columns %d and %d are both called %.80q", found[0]+1, found[1]+1, name)
		}
	}
	return places, nil
}

// quotedList prints the first few names.
func quotedList(names []string) string {
	const most = 20
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.40q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}

var errLongRow = fmt.Errorf("the row is past the limit of %d bytes; a quote may be left open", maxRowBytes)

// A rowLimiter keeps a quote that is never closed from drawing the whole file into memory.
type rowLimiter struct {
	r               io.Reader
	left            int
	returnsEndLines bool // as in the files of old Macs
}

func (l *rowLimiter) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, errLongRow
	}
	n, err := l.r.Read(p)
	if l.left -= n; l.returnsEndLines {
		copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	}
	return n, err
}
