package tabular

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var eclipses = generated("kind,minutes,width", 30, func(i int, random *rand.Rand) string {
	return fmt.Sprintf("%s,%.2f,%d", []string{"Annular", "Partial", "Total"}[i/10], random.Float64(), 100+i)
})

func TestAValueCalledTotalIsData(t *testing.T) {
	d := mustRead(t, eclipses, Options{Target: "width"})
	assert.Equal(t, []int{30, 0}, []int{len(d.Train) + len(d.Test), d.Footer})
	assert.Equal(t, 32, mustRead(t, eclipses+"Grand Total,15,3435\n", Options{Target: "width"}).Footer)

	m, err := New(t.Context(), d, Recipe{Epochs: 1}, func(float64) {})
	require.NoError(t, err)
	defer m.Free()
	answers := 0
	for _, err := range m.PredictCSV(t.Context(), strings.NewReader("kind,minutes\nPartial,1\nTotal,2\nSum,3\n"), Unknown) {
		require.NoError(t, err)
		answers++
	}
	assert.Equal(t, 2, answers)
}

func TestTotalsUnderAnotherNameAreRefused(t *testing.T) {
	for _, label := range []string{"", "Yhteensä"} {
		_, err := readText(t, eclipses+label+",15,3435\n", Options{Target: "width"})
		assert.ErrorContains(t, err, `line 32, column "width": it is the sum of the column`)
	}
}
