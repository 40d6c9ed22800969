package tabular

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A DateOrder says how to read a date such as 3/4/2026. The zero value refuses it.
type DateOrder string

// The orders. Any other date shows its own.
const (
	dayFirst   DateOrder = "day first"
	monthFirst DateOrder = "month first"
)

var (
	errNoDate        = errors.New("is not a date")
	errAmbiguousDate = errors.New("may have the day or the month first; write it like 2026-12-31")

	// The layouts, for a date whose parts are joined by blanks.
	clearLayouts = []string{"2006 1 2", "2 Jan 2006", "Jan 2 2006", "2 January 2006", "January 2 2006", "2 Jan 06", "2006 1", "Jan 2006", "January 2006"}
	dayLayouts   = []string{"2 1 2006", "2 1 06"}
	monthLayouts = []string{"1 2 2006", "1 2 06"}

	timeOfDay = regexp.MustCompile(`(?i)^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)? ?(?:Z|UTC|GMT|[+-][\d:]+)?$`)
)

// parseDate returns the days since 1970 by the clock on the wall, whatever the zone, and the order that the text proves, if any.
func parseDate(text string, order DateOrder) (days float64, proven DateOrder, err error) {
	date, part := cutTimeOfDay(text)
	dotted := strings.Contains(date, ".") // as is written where the day comes first
	date = strings.Join(strings.FieldsFunc(date, func(r rune) bool { return strings.ContainsRune("-/., ", r) }), " ")
	if days, ok := dayWith(clearLayouts, date); ok {
		return days + part, "", nil
	}
	byDay, dayFits := dayWith(dayLayouts, date)
	switch byMonth, monthFits := dayWith(monthLayouts, date); {
	case !dayFits && !monthFits:
		return 0, "", errNoDate
	case !dayFits:
		return byMonth + part, monthFirst, nil
	case !monthFits, dotted:
		return byDay + part, dayFirst, nil
	case order == monthFirst:
		return byMonth + part, "", nil
	case order == dayFirst, byDay == byMonth:
		return byDay + part, "", nil
	}
	return 0, "", errAmbiguousDate
}

const secondsPerDay = 24 * 60 * 60

func dayWith(layouts []string, date string) (float64, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, date); err == nil {
			return float64(t.Unix() / secondsPerDay), true
		}
	}
	return 0, false
}

// cutTimeOfDay returns a text without the time at its end, and that time as a part of a day.
func cutTimeOfDay(text string) (date string, part float64) {
	before, _, found := strings.Cut(text, ":")
	i := strings.LastIndexAny(before, " Tt")
	if !found || i < 0 {
		return text, 0
	}
	match := timeOfDay.FindStringSubmatch(text[i+1:])
	if match == nil {
		return text, 0
	}
	hour, _ := strconv.Atoi(match[1])
	minute, _ := strconv.Atoi(match[2])
	second, _ := strconv.ParseFloat(match[3], 64) // 0 if there is none
	switch strings.ToLower(match[4]) {
	case "am":
		hour %= 12
	case "pm":
		hour = hour%12 + 12
	}
	return text[:i], (float64(hour*60+minute)*60 + second) / secondsPerDay
}

// A calendar is what a column's cells come to as dates.
type calendar struct {
	byDay, byMonth         moments // under each order
	dayVotes, monthVotes   int
	ambiguous, timed, rest int   // cells: that need an order, that have a time of day, that are no dates
	notDate                error // the first of the rest, with its place
}

func (c *calendar) add(r *reader, column int) {
	const leastTries = 32
	if c.rest > max(c.byDay.numbers, leastTries) { // spares a column of other text the parsing
		c.rest++
		return
	}
	text := r.cells[column]
	byDay, proven, err := parseDate(text, "")
	byMonth := byDay
	switch {
	case errors.Is(err, errAmbiguousDate):
		byDay, _, _ = parseDate(text, dayFirst)
		byMonth, _, _ = parseDate(text, monthFirst)
		c.ambiguous++
	case err != nil:
		if c.rest++; c.notDate == nil {
			c.notDate = r.blame(column, fmt.Errorf("%.40q %w", text, err))
		}
		return
	case proven == dayFirst:
		c.dayVotes++
	case proven == monthFirst:
		c.monthVotes++
	}
	c.byDay.add(byDay)
	c.byMonth.add(byMonth)
	if byDay != math.Trunc(byDay) {
		c.timed++
	}
}

// order returns the one order that the cells prove, if there is one.
func (c *calendar) order() DateOrder {
	switch {
	case c.dayVotes > 0 && c.monthVotes == 0:
		return dayFirst
	case c.monthVotes > 0 && c.dayVotes == 0:
		return monthFirst
	}
	return ""
}

// asDate gives features to the passing of time, and to each cycle that the dates cover.
func (p *profile) asDate() (Column, error) {
	days := p.dates.byDay
	if p.dates.order() == monthFirst {
		days = p.dates.byMonth
	}
	c := Column{Name: p.name, Kind: Date, Order: p.dates.order(), Mean: math.Round(days.mean), Scale: max(days.deviation(), 1.0/secondsPerDay)}
	if p.dates.notDate != nil {
		return c, withRemedies(p.dates.notDate)
	}
	show := func(day float64) string { return time.Unix(int64(day*secondsPerDay), 0).UTC().Format(time.DateOnly) }
	c.Note = fmt.Sprintf("%s to %s, as a trend", show(days.least), show(days.most))
	const year, week = 365.2425, 7.0
	if days.most-days.least >= year {
		c.Periods, c.Note = append(c.Periods, year, year/2), c.Note+", a season"
	}
	if days.most-days.least >= 2*week {
		c.Periods, c.Note = append(c.Periods, week, week/2, week/3), c.Note+", a day of the week"
	}
	if p.dates.timed > 0 {
		c.Periods, c.Note = append(c.Periods, 1, 0.5), c.Note+", a time of day"
	}
	p.noteGaps(&c)
	return c, nil
}

// spreadDate appends the features of a date, which is so many days after the column's mean:
// the trend, and from the third on the sine and cosine of each period.
func (c *Column) spreadDate(features []feature, at int32, days float32) []feature {
	features = append(features, feature{at, float32(min(max(float64(days)/c.Scale, -farthest), farthest))})
	for i, period := range c.Periods {
		sin, cos := math.Sincos(2 * math.Pi * float64(days) / period)
		first := at + 2 + 2*int32(i)
		features = append(features, feature{first, float32(sin)}, feature{first + 1, float32(cos)})
	}
	return features
}
