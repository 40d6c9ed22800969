package tabular

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// generated returns a table of n rows.
func generated(header string, n int, row func(i int, random *rand.Rand) string) string {
	random, lines := rand.New(rand.NewPCG(1, 2)), []string{header}
	for i := range n {
		lines = append(lines, row(i, random))
	}
	return strings.Join(lines, "\n") + "\n"
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

var plants = generated("kind,height,soil,price", 60, func(i int, random *rand.Rand) string {
	height := fmt.Sprintf("%.2f", 10*random.Float64())
	if i%9 == 4 {
		height = "NA"
	}
	return fmt.Sprintf("%s,%s,%s,%d", pick(random, "fern", "moss"), height, pick(random, "clay", "sand", ""), 1000+random.IntN(9000))
})

func readText(t *testing.T, text string, opts Options) (*Data, error) {
	path := filepath.Join(t.TempDir(), "table.csv")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Read(t.Context(), path, opts, nil)
}

func mustRead(t *testing.T, text string, opts Options) *Data {
	d, err := readText(t, text, opts)
	require.NoError(t, err)
	return d
}

func TestATableReadsTheSameHoweverItWasSaved(t *testing.T) {
	replacing := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plants) }
	thousands := regexp.MustCompile(`(?m)(\d)(\d{3})$`)
	german := replacing(",", ";", ".", ",")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replacing(",", "\t"))
	require.NoError(t, err)
	want := mustRead(t, plants, Options{Target: "kind"})
	for saved, text := range map[string]string{
		"CRLF": replacing("\n", "\r\n"), "CR": replacing("\n", "\r"), "no last newline": strings.TrimSpace(plants),
		"byte-order mark": "\ufeff" + plants, "UTF-16 with tabs": utf16, "bars": replacing(",", "|"),
		"upper case": strings.ToUpper(plants), "mixed case": strings.Replace(plants, "fern", "Fern", 9),
		"blanks": replacing(",", " , "), "blank rows": replacing("\n", "\n\n,,,\n \n"), "empty columns": replacing("\n", ",,\n"),
		"quotes":         `"` + strings.TrimSuffix(replacing(",", `","`, "\n", "\"\n\""), `"`),
		"semicolons":     replacing(",", ";"),
		"decimal commas": german, "a hint": "sep=;\n" + german,
		"titles":            "Plants by kind, 2026\nkind\n# 5\" pots,,,\n\n" + plants,
		"other order":       regexp.MustCompile(`(?m)^(.*),(\w*)$`).ReplaceAllString(plants, "$2,$1"),
		"wide letters":      strings.Replace(plants, "fern", "ｆｅｒｎ", 2),
		"joined":            strings.Replace(plants, "\nfern", "\nkind,height,soil,price\nfern", 2),
		"other gaps":        replacing("NA", "-", ",,", ",#N/A,"),
		"thousands":         thousands.ReplaceAllString(plants, `"$$$1,$2"`),
		"totals":            plants + "Total,301.5,,\"$330,000\"\n",
		"a footer":          plants + "\nTOTAL:,301.5,,330000\nAverage,5.02,#DIV/0!,5500\n\nSource: the garden\n",
		"a note":            plants + "Source: the garden,,,\n",
		"joined with marks": plants + "\ufeffkind,height,soil,price\n",
		"units":             thousands.ReplaceAllString(plants, "$1$2 kr"), "a currency's code": thousands.ReplaceAllString(plants, "CHF $1'$2"),
		"reais": thousands.ReplaceAllString(german, "R$$ $1.$2"), "kept as text": thousands.ReplaceAllString(plants, `"=""$1$2"""`),
		"German money": thousands.ReplaceAllString(german, "$1.$2 €"),
	} {
		got, err := readText(t, text, Options{Target: "kind"})
		require.NoError(t, err, saved)
		assert.Equal(t, want.checksum, got.checksum, saved)
		assert.Equal(t, want.Test, got.Test, saved)
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]float64{
		"-1.5e3": -1500, "1,5E+03": 1500, ".5": 0.5, "+7": 7, "0,125": 0.125, "1234.567": 1234.567, "1,234.5": 1234.5, "1.234,5": 1234.5,
		"1.234.567": 1234567, "1 234,5": 1234.5, "1'234.5": 1234.5, "12,34,567": 1234567, "12.5%": 0.125, "($3.50)": -3.5, "−4": -4, "-$2": -2, "$-2": -2,
		"$ -": 0, "- €": 0, "'007": 7,
	} {
		got, err := parseNumber(text, Unknown)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "1_0", "0x10", "Inf", "1e999", "12 kg", "1.2.3", "12,34,5", "2026-01-02", "1 2", "e5", "%"} {
		_, err := parseNumber(text, Point)
		assert.ErrorIs(t, err, errNoNumber, text)
	}
	for decimal, want := range map[Decimal][2]float64{Point: {1.234, 1234}, Comma: {1234, 1.234}, likelyPoint: {1.234, 0}, Unknown: {0, 0}} {
		for i, text := range []string{"1.234", "1,234"} {
			got, err := parseNumber(text, decimal)
			assert.Equal(t, want[i], got, text)
			assert.Equal(t, want[i] == 0, err != nil, text)
		}
	}
}

func TestWhatIsMadeOfEachColumn(t *testing.T) {
	text := generated(",y,row,CustomerId,email,review,store_id,year,heat index,rooms,doors,same,empty,size", 200, func(i int, random *rand.Rand) string {
		return fmt.Sprintf("%d,%f,%d,%d,u%d@example.org,it was %d times too good,%d,%d,%d,%d,%s,x,,%f", i, random.Float64(), 7*i%200, random.Int32(),
			i, i, random.IntN(5), 1800+i, random.IntN(40), random.IntN(5), pick(random, "2", "4", "5 or more"), random.Float64())
	})
	decisions := func(opts Options) (kinds []string) {
		opts.Target = "y"
		for _, c := range mustRead(t, text, opts).Columns {
			if kinds = append(kinds, string(c.Kind)); c.Kind == LeftOut {
				kinds[len(kinds)-1], _, _ = strings.Cut(c.Note, ":")
			}
		}
		return kinds
	}
	assert.Equal(t, []string{
		"it has no name", "an identifier", "an identifier", "an identifier", "free text", "category", "number", "number", "number",
		"category", "it has one value", "it is empty", "number",
	}, decisions(Options{}))
	overruled := decisions(Options{Kinds: map[string]Kind{"ROW": Number, "rooms": Category, "size": LeftOut}})
	assert.Equal(t, []string{"number", "category", "as asked"}, []string{overruled[1], overruled[8], overruled[12]})
}

func TestUnitsAreToldFromCodes(t *testing.T) {
	text := generated("mass,item,zip,customer_no,atomic number", 200, func(i int, random *rand.Rand) string {
		return fmt.Sprintf("%d g,SKU %d,%05d,%d,%d", 100+i%50, i%30, 2130+i%25, random.Int32(), 1+i%90)
	})
	d := mustRead(t, text, Options{Target: "mass"})
	assert.InDelta(t, 124.5, d.Target.Mean, 2)
	for i, want := range []Kind{Category, Category, LeftOut, Number} {
		assert.Equal(t, want, d.Columns[i].Kind, d.Columns[i].Name)
	}
	_, err := readText(t, text+"2 kg,SKU 1,02130,1,1\n", Options{Target: "mass"})
	assert.ErrorContains(t, err, `line 202, column "mass": "2 kg" is not a number of "g"`)
}

func TestClassesAreToldFromNumbers(t *testing.T) {
	for values, classes := range map[string]int{"yes no NA": 2, "0 1 1.0": 2, "0.5 1.5": 2, "3 4 5 6 -": 4, "none low high": 3, "0.5 1.5 2.5 -": 0} {
		text := generated("x,y", 100, func(_ int, random *rand.Rand) string {
			return fmt.Sprint(random.Float64(), ",", pick(random, strings.Fields(values)...))
		})
		d := mustRead(t, text, Options{Target: "y"})
		assert.Len(t, d.Target.Names, classes, values)
		assert.Equal(t, strings.Count(text, ",NA\n")+strings.Count(text, ",-\n"), d.Unlabelled, values)
	}
	assert.False(t, mustRead(t, plants, Options{Target: "price"}).Classifies())
	counts := generated("x,y", 100, func(i int, random *rand.Rand) string { return fmt.Sprint(random.Float64(), ",", i%4) })
	assert.False(t, mustRead(t, counts, Options{Target: "y", Kinds: map[string]Kind{"y": Number}}).Classifies())
}

func TestNothingIsLearntFromTheTestRows(t *testing.T) {
	want := mustRead(t, plants, Options{Target: "kind", Seed: 3})
	require.Len(t, want.Test, 12)
	lines := strings.Split(plants, "\n")
	for _, row := range want.Test {
		lines[1+row] = "cactus,1e9,rock,"
	}
	got := mustRead(t, strings.Join(lines, "\n"), Options{Target: "kind", Seed: 3})
	assert.Equal(t, want.Schema, got.Schema)
	assert.NotEqual(t, want.Test, mustRead(t, plants, Options{Target: "kind", Seed: 4}).Test)

	var sum, squares, n float64
	for _, row := range got.Train {
		if height := float64(got.row(row)[0]); !math.IsNaN(height) {
			sum, squares, n = sum+height, squares+height*height, n+1
		}
	}
	assert.InDeltaSlice(t, []float64{0, 1}, []float64{sum / n, squares / n}, 1e-6)
}

func TestErrorsNameTheLineAndTheColumn(t *testing.T) {
	grams := generated("kind;weight", 20, func(i int, _ *rand.Rand) string { return fmt.Sprintf("%d;1,%03d", i%2, 7*i) })
	for want, text := range map[string]string{
		`line 63, column "height": "12 cm" is not a number`: "A title\n" + plants + "fern,12 cm,clay,1\n",
		`line 62, column "soil": the row ends after 2`:      plants + "fern,1\n",
		`line 62, column 5: the header has only 4 cells`:    plants + "fern,1,5,clay,1\n",
		`line 62, column "soil": extraneous or missing "`:   plants + "fern,1,\"clay,1\nmoss,2,sand,2\n",
		`line 62, column "soil": "l\xf6ss" is not UTF-8`:    plants + "fern,1,l\xf6ss,1\n",
		`column "weight": "1,0`:                             grams,
		"a quote may be left open":                          plants + "fern,\"" + strings.Repeat("long\n", maxRowBytes/4),
		`no column "kind"; the columns are "a", "b"`:        "Title\na;b;c\n1;2;3\n",
		`columns 2 and 3 are both called "height"`:          strings.Replace(plants, "soil", "height", 1),
		"at least 5 are needed":                             "kind,x\na,1\nb,2\n",
		"has one value":                                     strings.ReplaceAll(plants, "moss", "fern"),
		"no column is left":                                 generated("kind,id", 50, func(i int, _ *rand.Rand) string { return fmt.Sprint(i%2, ",", i) }),
		"too many different values":                         generated("kind,x", 50, func(i int, _ *rand.Rand) string { return fmt.Sprint("k", i, ",", i%2) }),
		"the file is empty":                                 "\n \n",
		"not a text file":                                   "PK\x03\x04\x00\x00",
	} {
		_, err := readText(t, text, Options{Target: "kind"})
		assert.ErrorContains(t, err, want)
	}
	assert.InDelta(t, 1.07, mustRead(t, grams, Options{Target: "kind", Decimal: Comma}).Columns[0].Mean, 0.05)
	mustRead(t, plants+"fern,n.d.,clay,1\n", Options{Target: "kind", Missing: []string{"N.D."}})
}
