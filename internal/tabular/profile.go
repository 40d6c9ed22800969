package tabular

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxClasses is the most classes that a target may have.
	maxClasses = 1024
	// fewValues is the most whole numbers that a target may have to be taken for classes.
	fewValues = 20
	// maxKeyBytes is the length above which a text is never a category.
	maxKeyBytes = 256
)

var (
	identifierName = regexp.MustCompile(`(?i:(^|[^a-z])(id|uuid|key|rownames|unnamed: \d+|zip|(zip|post|postal).?code)$|^id[^a-z])|[a-z](Id|ID)$`)
	// These name an identifier only if no value repeats.
	serialName = regexp.MustCompile(`(?i)(^|[^a-z])(index|no|nr|number|phone)\.?$`)
	// A count of time may rise by one from row to row, as a row's number does.
	timeName = regexp.MustCompile(`(?i)(^|[^a-z])(year|month|week|day|hour|time|age)s?($|[^a-z])`)
)

// A level is one value of a column.
type level struct {
	key, name string // the name is its first spelling
	count     int
}

// A profile is what the training rows hold in one column.
type profile struct {
	name string

	measures                     measures
	unit                         string // of the numbers, once they are taken from measures
	moments                             // of the numbers
	dates                        calendar
	missing, placeholders, texts int   // cells
	fractions                    int   // among the numbers
	words                        int   // in the texts
	notNumber                    error // the first text, with its place

	levels     map[string]*level
	room       int // for how many more levels
	untracked  int // cells that found no room
	textLevels int
	respelled  bool // some text differs from its level's name
}

func (p *profile) add(s *Schema, r *reader, column int) error {
	c := r.cell(column)
	if s.isMissing(c.text) {
		p.missing++
		return nil
	}
	v, err := parseNumber(c.text, c.decimal)
	switch {
	case errors.Is(err, errAmbiguous):
		return r.blame(column, fmt.Errorf("%q %w", c.text, err))
	case err == nil:
		if p.moments.add(v); v != math.Trunc(v) {
			p.fractions++
		}
		if p.room == 0 {
			p.untracked++
		} else {
			p.count(numberKey(v), c.text)
		}
		return nil
	case isAmong(placeholders, c.text):
		p.placeholders++
	default:
		p.texts, p.words = p.texts+1, p.words+1+strings.Count(c.text, " ")
		p.measures.add(r, column)
		if p.dates.add(r, column); p.notNumber == nil {
			p.notNumber = r.blame(column, fmt.Errorf("%.40q %w", c.text, err))
		}
	}
	if l := p.count(textKey(c.text), c.text); l != nil && l.count == 1 {
		p.textLevels++
	} else if l != nil && l.name != c.text {
		p.respelled = true
	}
	return nil
}

// moments keeps the mean and the sum of squares of some numbers by Welford's method.
type moments struct {
	numbers                    int
	mean, squares, least, most float64
}

func (m *moments) add(v float64) {
	if m.numbers++; m.numbers == 1 {
		m.least, m.most = v, v
	}
	before := v - m.mean
	m.mean += before / float64(m.numbers)
	m.squares += before * (v - m.mean)
	m.least, m.most = min(m.least, v), max(m.most, v)
}

func (m *moments) deviation() float64 { return math.Sqrt(m.squares / float64(max(m.numbers, 1))) }

// count returns the level of a key, or nil if it is not tracked.
func (p *profile) count(key, name string) *level {
	l := p.levels[key]
	if l == nil && (p.room == 0 || len(key) > maxKeyBytes) {
		p.untracked++
		return nil
	}
	if l == nil {
		l = &level{key: strings.Clone(key), name: strings.Clone(name)} // or they would keep the whole row alive
		p.levels[l.key], p.room = l, p.room-1
	}
	l.count++
	return l
}

func (p *profile) present() int { return p.numbers + p.texts + p.placeholders }

// unique returns the number of cells whose value no other has, as far as is known.
func (p *profile) unique() int {
	n := p.untracked
	for _, l := range p.levels {
		if l.count == 1 {
			n++
		}
	}
	return n
}

// isNumeric reports whether the column is meant to hold numbers, though a few cells may not.
func (p *profile) isNumeric() bool {
	if p.texts == 0 || p.unit != "" {
		return p.numbers > 0 || p.unit != ""
	}
	return len(p.levels)-p.textLevels > fewValues && (p.numbers >= 9*p.texts || p.textLevels <= 2)
}

// isDates reports whether the column is meant to hold dates, and more of them than a few categories.
func (p *profile) isDates() bool {
	return p.numbers == 0 && p.texts > 0 && p.texts >= 10*p.dates.rest && (p.textLevels > fewValues || 2*p.unique() > p.present())
}

// isCounter reports whether the column numbers the rows, of which the file has so many.
func (p *profile) isCounter(rows int) bool {
	const leastRows = 16 // among fewer, measurements may look so by chance
	return p.numbers >= leastRows && p.texts+p.fractions == 0 && p.unique() == p.numbers && p.most-p.least < 1.5*float64(rows) &&
		!timeName.MatchString(p.name)
}

// kind decides what an input column is, and says why if it is left out.
func (p *profile) kind(rows int) (Kind, string) {
	switch {
	case p.present() == 0:
		return LeftOut, "it is empty"
	case len(p.levels) == 1 && p.untracked+p.missing == 0:
		return LeftOut, "it has one value"
	case p.isCounter(rows):
		return LeftOut, "an identifier: it numbers the rows"
	case p.isNumeric() && (p.fractions > 0 || !p.isNamedAsIdentifier()):
		return Number, ""
	case p.isDates() && (p.dates.ambiguous == 0 || p.dates.order() != ""):
		return Date, ""
	case 2*p.unique() <= p.present():
		return Category, ""
	case p.isDates():
		return LeftOut, "dates that do not show whether the day or the month is first; write them like 2026-12-31"
	case p.words > 3*p.present():
		return LeftOut, "free text"
	}
	return LeftOut, "an identifier: most of its values occur once"
}

// isNamedAsIdentifier is true of "customer_id", but not of "heat index".
func (p *profile) isNamedAsIdentifier() bool {
	return identifierName.MatchString(p.name) || serialName.MatchString(p.name) && p.unique() == p.present()
}

// targetKind tells classes from numbers.
func (p *profile) targetKind() Kind {
	const rowsPerClass = 5
	values := len(p.levels) - p.textLevels
	few := values <= 2 || p.fractions == 0 && values <= min(fewValues, p.numbers/rowsPerClass)
	if !p.isNumeric() || few && p.unit == "" {
		return Category
	}
	return Number
}

func (p *profile) asNumber() (Column, error) {
	c := Column{Name: p.name, Kind: Number, Unit: p.unit, Mean: p.mean, Scale: p.deviation()}
	if p.notNumber != nil {
		return c, withRemedies(p.notNumber)
	}
	if !(c.Scale <= math.MaxFloat64) {
		return c, fmt.Errorf("column %.80q has numbers as large as %g, which cannot be scaled", p.name, max(p.most, -p.least))
	}
	c.Note = fmt.Sprintf("mean %.5g, deviation %.4g", c.Mean, c.Scale)
	if c.Scale = cmp.Or(c.Scale, 1); c.Unit != "" {
		c.Note += fmt.Sprintf(", in %q", c.Unit)
	}
	p.noteGaps(&c)
	return c, nil
}

func withRemedies(badCell error) error {
	return fmt.Errorf("%w; mend it, or name it in --missing, or the column in --categories or --ignore", badCell)
}

func (p *profile) noteGaps(c *Column) {
	if gaps := p.missing + p.placeholders; gaps > 0 {
		c.Gaps, c.Note = true, c.Note+fmt.Sprintf("; %d missing, filled with the mean", gaps)
	}
}

// commonest returns the levels, in an order that depends on neither the rows' order nor their spelling.
func (p *profile) commonest() []*level {
	return slices.SortedFunc(maps.Values(p.levels), func(a, b *level) int { return cmp.Or(b.count-a.count, strings.Compare(a.key, b.key)) })
}

// asCategory gives a feature to each of the commonest values, up to a limit.
func (p *profile) asCategory(limit int) Column {
	c, levels := Column{Name: p.name, Kind: Category}, p.commonest()
	for _, l := range levels[:min(len(levels), limit)] {
		c.Keys = append(c.Keys, l.key)
	}
	c.Note = p.describe(levels, "values")
	if len(levels) > limit {
		c.Note += fmt.Sprintf("; all but the %d commonest count as unseen", limit)
	}
	if p.missing > 0 {
		c.Keys, c.Note = append(c.Keys, ""), c.Note+fmt.Sprintf("; %d missing, as one more value", p.missing)
	}
	return c
}

func (p *profile) asClasses() (Column, error) {
	c, levels := Column{Name: p.name, Kind: Category}, p.commonest()
	if p.texts == 0 && len(levels)-p.textLevels > 1 { // the classes are numbers
		levels = slices.DeleteFunc(levels, func(l *level) bool { return isAmong(placeholders, l.name) })
	}
	if len(levels) > maxClasses || p.untracked > 0 || len(levels) > fewValues && 2*p.unique() > p.present() {
		return c, fmt.Errorf("the target %.80q has too many different values to be classes: up to %d are allowed, most of them in several rows", p.name, maxClasses)
	}
	for _, l := range levels {
		c.Keys, c.Names = append(c.Keys, l.key), append(c.Names, l.name)
	}
	c.Note = p.describe(levels, "classes")
	return c, nil
}

func (p *profile) describe(levels []*level, what string) string {
	const shown = 4
	var names []string
	for _, l := range levels[:min(len(levels), shown)] {
		names = append(names, l.name)
	}
	text := fmt.Sprintf("%d %s: %s", len(levels), what, quotedList(names))
	if len(levels) > shown {
		text += ", ..."
	}
	if p.respelled {
		text += "; letter case and spacing are ignored"
	}
	return text
}

// learn decides on every column. rows is the number of rows in the file, and kinds has the user's decisions.
func (s *Schema) learn(profiles []*profile, target, rows int, kinds map[int]Kind) error {
	for _, p := range profiles {
		p.takeUnit()
	}
	if err := s.learnTarget(profiles[target], kinds[target]); err != nil {
		return err
	}
	profiles, counts := slices.Clone(profiles), map[Kind]int{}
	for i, p := range profiles {
		c := Column{Name: p.name, Kind: kinds[i], Note: "as asked"}
		if p.name == "" {
			c.Kind, c.Note = LeftOut, "it has no name"
		} else if c.Kind == "" {
			c.Kind, c.Note = p.kind(rows)
		}
		if i != target {
			s.Columns = append(s.Columns, c)
			counts[c.Kind]++
		}
	}
	// The columns of categories share so many features.
	const shared, atLeast = 1024, 16
	for i, p := range slices.Delete(profiles, target, target+1) {
		var err error
		switch c := &s.Columns[i]; c.Kind {
		case Number:
			*c, err = p.asNumber()
		case Date:
			*c, err = p.asDate()
		case Category:
			*c = p.asCategory(max(atLeast, shared/counts[Category]))
		}
		if err != nil {
			return err
		}
	}
	if s.prepare(); s.features == 0 {
		return errors.New("no column is left to learn from: all are identifiers, free text or constant; see --numbers and --categories")
	}
	return nil
}

func (s *Schema) learnTarget(p *profile, kind Kind) (err error) {
	switch {
	case len(p.levels) < 2 && p.untracked == 0:
		return fmt.Errorf("the target %.80q has one value in all the training rows", p.name)
	case cmp.Or(kind, p.targetKind()) == Category:
		s.Target, err = p.asClasses()
	default:
		p.placeholders = 0 // such rows are passed over
		s.Target, err = p.asNumber()
	}
	return err
}
