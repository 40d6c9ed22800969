package mtx_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/mtx"
)

const (
	banner  = "%%MatrixMarket matrix "
	general = banner + "coordinate real general\n"
)

func read(t testing.TB, text string) *mtx.Matrix {
	t.Helper()
	m, err := mtx.Read(strings.NewReader(text))
	require.NoError(t, err)
	return m
}

var forms = map[string]struct {
	text string
	want []float64 // two rows, one after the other
}{
	"coordinate":        {general + "2 3 2\n2 3 -1.5\n1 2 4\n", []float64{0, 4, 0, 0, 0, -1.5}},
	"no entries":        {general + "2 1 0\n", []float64{0, 0}},
	"duplicates":        {general + "2 2 3\n1 1 2\n1 1 3\n2 2 1\n", []float64{5, 0, 0, 1}},
	"Fortran exponents": {general + "2 2 4\n1 1 1.5D+02\n1 2 -.25d-1\n2 1 0.5-100\n2 2 1E+100\n", []float64{150, -0.025, 0.5e-100, 1e100}},
	"pattern":           {banner + "coordinate pattern symmetric\n2 2 2\n2 1\n2 2\n", []float64{0, 1, 1, 1}},
	"upper triangle":    {banner + "coordinate integer symmetric\n2 2 1\n1 2 7\n", []float64{0, 7, 7, 0}},
	"skew":              {banner + "coordinate real skew-symmetric\n2 2 1\n2 1 3\n", []float64{0, -3, 3, 0}},
	"unsigned":          {banner + "array unsigned-integer general\n2 1\n9007199254740994\n1e3\n", []float64{1<<53 + 2, 1000}},
	"skew pattern":      {banner + "coordinate pattern skew-symmetric\n2 2 1\n2 1\n", []float64{0, -1, 1, 0}},
	"longer banner":     {banner + "array real general by hand\n2 1\nInfinity\n-inf\n", []float64{math.Inf(1), math.Inf(-1)}},
	"hermitian":         {banner + "coordinate double hermitian\n2 2 1\n2 1 3\n", []float64{0, 3, 3, 0}},
	"array":             {banner + "array real general\n2 3\n1\n2\n3\n4\n0\n6\n", []float64{1, 3, 0, 2, 4, 6}},
	"symmetric array":   {banner + "array integer symmetric\n2 2\n1\n2\n3\n", []float64{1, 2, 2, 3}},
	"skew array":        {banner + "array real skew-symmetric\n2 2\n5\n", []float64{0, -5, 5, 0}},
}

func TestReadEveryFormHoweverItWasSaved(t *testing.T) {
	replacing := func(old, with string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, old, with) }
	}
	for saved, change := range map[string]func(string) string{
		"clean":           strings.Clone,
		"CRLF":            replacing("\n", "\r\n"),
		"CR":              replacing("\n", "\r"),
		"tabs":            replacing(" ", " \t"),
		"blank lines":     replacing("\n", " \n\n  \n"),
		"comments":        replacing("\n", "\n% 1 2 3\n"),
		"upper case":      strings.ToUpper,
		"no last newline": strings.TrimSpace,
		"leading space":   func(s string) string { return "\n " + s },
		"byte order mark": func(s string) string { return "\ufeff" + s },
	} {
		for name, form := range forms {
			got, err := mtx.Read(iotest.OneByteReader(strings.NewReader(change(form.text))))
			require.NoError(t, err, "%s, %s", name, saved)
			require.True(t, mat.Equal(mat.NewDense(2, len(form.want)/2, form.want), got), "%s, %s:\n%v", name, saved, mat.Formatted(got))
		}
	}
}

func TestExplicitZerosAreStoredOnlyFromCoordinateFiles(t *testing.T) {
	require.Equal(t, 2, read(t, general+"2 2 2\n1 1 0\n2 2 1\n").NNZ())
	require.Equal(t, 5, read(t, forms["array"].text).NNZ())
}

func TestReadNamesTheLineAndTheCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "line 1: unexpected EOF: the file is empty"},
		{"Results\x1b\n" + general, `line 1: a Matrix Market file is plain UTF-8 text that begins with %%MatrixMarket, not "Results\x1b"`},
		{banner + "coordinate complex general\n1 1 1\n1 1 2 3\n", "line 1: unsupported operation: the matrix is complex"},
		{"%%MatrixMarket vector array real general\n", "not a matrix"},
		{banner + "array real\n", "format field symmetry"},
		{banner + "sparse real general\n", `the format is "sparse"`},
		{banner + "array bool general\n", `the field is "bool"`},
		{banner + "array real lower\n", `the symmetry is "lower"`},
		{banner + "array pattern general\n", "cannot be an array"},
		{general + "% nothing\n", "line 2: unexpected EOF: there is no size line"},
		{general + "2 -2 0\n", `line 2: "-2" is not a number of columns`},
		{general + "3000000000 1 0\n", "line 2: 3000000000 x 1 is past the limit"},
		{banner + "array real symmetric\n2 3\n", "line 2: a symmetric matrix must be square"},
		{general + "2 2 3\n1 1 1\n", "line 3: unexpected EOF: the size line promises 3 entries, but there are 1"},
		{general + "2 2 1\n1 1 1\n\n2 2 1\n", "line 5: more than the 1 entries"},
		{general + "2 2 1\r\n0 1 1\r\n", `line 3: row "0" is not a whole number from 1 to 2`},
		{general + "2 2 1\n1 3 1\n", `line 3: column "3"`},
		{general + "2 2 1\n1,1,1\n", `line 3: found "1,1,1" where "row column value" should be`},
		{general + "2 2 1\n1 1 1,5\n", `line 3: "1,5" is not a number`},
		{general + "1 1 1\n1 1 1_0\n", `"1_0" is not a number`},
		{general + "1 1 1\n1 1 0x1p4\n", `"0x1p4" is not a number`},
		{general + "1 1 2\n1 1 1e308\n1 1 1e308\n", "the sum of the entries at (1,1)"},
		{banner + "array integer general\n1 1\n9007199254740993\n", "line 3: a float64 cannot hold"},
		{banner + "coordinate integer general\n1 1 2\n1 1 9007199254740992\n1 1 1\n", "the sum of the entries at (1,1)"},
		{banner + "array unsigned-integer general\n1 1\n-1\n", "is negative"},
		{general + "2 2 1\n1 1 1e999\n", "too large"},
		{banner + "array integer general\n1 1\n1.5\n", `line 3: "1.5" is not an integer`},
		{banner + "array real general\n2 2\n1 2\n3 4\n", `line 3: found "1 2" where "value" should be`},
		{banner + "coordinate real skew-symmetric\n2 2 1\n1 1 4\n", "line 3: the diagonal"},
		{banner + "coordinate real symmetric\n2 2 2\n1 2 4\n2 1 4\n", "both (1,2) and (2,1)"},
		{general + "%" + strings.Repeat("x", 2*mtx.MaxLineBytes), "line 2: longer than the limit"},
	} {
		_, err := mtx.Read(strings.NewReader(c.text))
		require.ErrorAs(t, err, new(*mtx.ParseError))
		require.ErrorContains(t, err, c.want)
	}
}

func TestReadReportsAFailingReader(t *testing.T) {
	broken := errors.New("broken")
	_, err := mtx.Read(io.MultiReader(strings.NewReader(general+"1 1 1\n1 1 2"), iotest.ErrReader(broken)))
	require.ErrorIs(t, err, broken)
}

func TestAClaimedSizeAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, text := range []string{general + "2000000000 2000000000 9000000000000\n", banner + "array real general\n2000000000 2000000000\n1\n"} {
		_, err := mtx.Read(strings.NewReader(text))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
	huge := read(t, general+"2000000000 2000000000 1\n2000000000 16777218 3\n")
	require.NoError(t, mtx.Write(io.Discard, huge.T()))
	runtime.ReadMemStats(&after)
	require.InDelta(t, 3, huge.At(1999999999, 1<<24+1), 0)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestWriteThenReadGivesTheSameMatrix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		format := rapid.SampledFrom([]mtx.Format{mtx.Coordinate, mtx.Array}).Draw(t, "format")
		field := rapid.SampledFrom([]mtx.Field{mtx.Real, mtx.Integer}).Draw(t, "field")
		symmetry := rapid.SampledFrom([]mtx.Symmetry{mtx.General, mtx.Symmetric, mtx.SkewSymmetric, mtx.Hermitian}).Draw(t, "symmetry")
		rows, cols := rapid.IntRange(1, 5).Draw(t, "rows"), rapid.IntRange(1, 5).Draw(t, "cols")
		if symmetry != mtx.General {
			cols = rows
		}
		want := mat.NewDense(rows, cols, rapid.SliceOfN(rapid.Float64Range(-1e300, 1e300), rows*cols, rows*cols).Draw(t, "values"))
		if field == mtx.Integer {
			want.Apply(func(_, _ int, v float64) float64 { return math.Round(v) }, want)
		}
		if symmetry == mtx.SkewSymmetric {
			want.Sub(want, want.T())
		} else if symmetry != mtx.General {
			want.Add(want, want.T())
		}
		var file bytes.Buffer
		require.NoError(t, mtx.Write(&file, want, format, field, symmetry, mtx.Comment("one\r9 9 9\nthree")))
		got, err := mtx.Read(&file)
		require.NoError(t, err)
		require.True(t, mat.Equal(want, got))
	})
}

func TestAFailedWriteLeavesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.mtx")
	m := mat.NewDense(2, 2, []float64{1, 0, 2.5, 0})
	require.NoError(t, mtx.WriteFile(path, m, mtx.Pattern))
	require.ErrorContains(t, mtx.WriteFile(path, m, mtx.Symmetric), "not symmetric at element (1,0)")
	require.ErrorContains(t, mtx.WriteFile(path, m, mtx.Integer), "2.5, not an integer")
	require.ErrorContains(t, mtx.WriteFile(path, (*mat.Dense)(nil)), "nil")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, banner+"coordinate pattern general\n2 2 2\n1 1\n2 1\n", string(text))
}

// FuzzRead checks that a file is either refused with a line number or survives being written and read again.
func FuzzRead(f *testing.F) {
	for _, form := range forms {
		f.Add(form.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := mtx.Read(strings.NewReader(text))
		if err != nil {
			require.ErrorAs(t, err, new(*mtx.ParseError))
			return
		}
		var first, second strings.Builder
		require.NoError(t, mtx.Write(&first, m))
		require.NoError(t, mtx.Write(&second, read(t, first.String())))
		require.Equal(t, first.String(), second.String())
	})
}

func ExampleMatrix() {
	m, err := mtx.Read(strings.NewReader(`%%MatrixMarket matrix coordinate real symmetric
3 3 2
1 1 4
3 1 -1.5
`))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(m.NNZ(), "entries:", m.At(0, 0), m.At(0, 2), m.At(2, 0))
	// Output: 3 entries: 4 -1.5 -1.5
}

func ExampleWrite() {
	m := mat.NewDense(2, 2, []float64{0, 7, 7, 1})
	if err := mtx.Write(os.Stdout, m, mtx.Coordinate, mtx.Integer, mtx.Symmetric); err != nil {
		fmt.Println(err)
	}
	// Output:
	// %%MatrixMarket matrix coordinate integer symmetric
	// 2 2 2
	// 2 1 7
	// 2 2 1
}

func TestNonFiniteValuesAreSpelledAsSciPyReadsThem(t *testing.T) {
	var file strings.Builder
	require.NoError(t, mtx.Write(&file, read(t, banner+"array real general\n4 1\n+Inf\n-Infinity\n-nan\nnan(ind)\n"), mtx.Array))
	require.Equal(t, banner+"array real general\n4 1\nInf\n-Inf\nNaN\nNaN\n", file.String())
}
