package tabular

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDates(t *testing.T) {
	const march14 = 20526 // days after 1970
	for text, want := range map[string]float64{
		"2026-03-14": 0, "2026/3/14": 0, "14.03.2026": 0, "14/3/26": 0, "3/14/2026": 0, "14-MAR-26": 0, "March 14, 2026": 0, "14 Mar 2026": 0,
		"2026-03": -13, "4.3.2026": -10, "3/3/2026": -11,
		"2026-03-14T06:00:00.000Z": 0.25, "2026-03-14 18:00:00+02:00": 0.75, "3/14/2026 6:00 PM": 0.75, "Mar 14, 2026, 12:00 am": 0,
	} {
		got, _, err := parseDate(text, "")
		require.NoError(t, err, text)
		assert.Equal(t, march14+want, got, text)
	}
	for _, text := range []string{"", "2026-02-30", "13/13/2026", "12:30", "555-12-3456", "10.0.0.1", "2026-03-14 25:00", "May"} {
		_, _, err := parseDate(text, dayFirst)
		assert.ErrorIs(t, err, errNoDate, text)
	}
	_, _, err := parseDate("3/4/2026", "")
	assert.ErrorIs(t, err, errAmbiguousDate)
}

// sales rise by the day, and are higher on Sundays.
func sales(layout string, days int) string {
	return generated("day,sold", days, func(i int, random *rand.Rand) string {
		day, sold := time.Date(2024, 1, 1+i, 0, 0, 0, 0, time.UTC), 100+0.1*float64(i)+random.NormFloat64()
		if day.Weekday() == time.Sunday {
			sold += 50
		}
		return fmt.Sprintf("%q,%.2f", day.Format(layout), sold)
	})
}

func TestAColumnOfDatesReadsTheSameInAnyLayout(t *testing.T) {
	opts := Options{Target: "sold"}
	want := mustRead(t, sales(time.DateOnly, 60), opts)
	require.Equal(t, Date, want.Columns[0].Kind)
	for _, layout := range []string{"1/2/2006", "02/01/06", "2.1.2006", "Jan 2, 2006", time.RFC3339} {
		assert.Equal(t, want.checksum, mustRead(t, sales(layout, 60), opts).checksum, layout)
	}
	_, err := readText(t, sales(time.DateOnly, 60)+"soon,1\n", opts)
	assert.ErrorContains(t, err, `line 62, column "day": "soon" is not a date`)

	unclear := generated("day,x,sold", 30, func(i int, _ *rand.Rand) string { return fmt.Sprintf("1/%d/%d,%d,%d.5", 1+i%12, 2020+i/12, i%4, i) })
	assert.Contains(t, mustRead(t, unclear, opts).Columns[0].Note, "whether the day or the month is first")
}

func TestTheTrendAndTheWeekAreLearntFromDates(t *testing.T) {
	d := mustRead(t, sales("1/2/2006", 140), Options{Target: "sold"})
	m, err := New(t.Context(), d, Recipe{Epochs: 1}, func(float64) {})
	require.NoError(t, err)
	defer m.Free()
	var got []float64
	for p, err := range m.PredictCSV(t.Context(), strings.NewReader("day\n6/1/2024\n2024-06-02\nTotal\n"), Unknown) {
		require.NoError(t, err)
		got = append(got, p.Value)
	}
	assert.InDeltaSlice(t, []float64{115.2, 165.3}, got, 2, "a Saturday and a Sunday after the table's end")
}
