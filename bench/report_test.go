package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	someContenders = []contender{{name: ours}, {name: native}, {name: torch}}

	// The native peer is slow enough to have been dropped after three rounds.
	someResult = result{benchCase{title: "A product", work: flops(5e6)}, map[string]*series{
		ours:   {seconds: []float64{0.001, 0.002, 0.004, 0.003}},
		native: {seconds: []float64{0.03, 0.02, 0.08}},
	}}
)

const someRow = "| A product | 2.50 ms | 2.00 GFLOP/s | **20.0** (10.0–30.0) |  |\n"

func TestRatiosAreTakenRoundByRound(t *testing.T) {
	require.Equal(t, someRow, someResult.row(someContenders))
}

func TestACeilingIsItsBestRound(t *testing.T) {
	r := someResult
	r.ceiling = true
	require.Contains(t, r.row(someContenders), "| 1.00 ms | 5.00 GFLOP/s |")
}

func TestUpdateReplacesOnlyTheResults(t *testing.T) {
	s := settings{page: filepath.Join(t.TempDir(), "page.md")}
	measured := level{title: "AVX2"}
	section, other := tableSection(measured), tableSection(level{title: "AVX-512"})
	kept := other.begin + "kept\n" + other.end
	require.NoError(t, os.WriteFile(s.page, []byte("above\n"+section.begin+"outdated\n"+section.end+kept), 0o600))
	for range 2 {
		require.NoError(t, updatePage(s, []table{{level: measured, contenders: someContenders, results: []result{someResult}}}, nil))
	}
	page, err := os.ReadFile(s.page)
	require.NoError(t, err)
	require.Regexp(t, `^above\n<!-- results.*\n.* threads, .*\n\n!\[.*\n\n(\|.*\n){3}\n<!-- end.*\n`+kept+`$`, string(page))
	require.Contains(t, string(page), someRow)
	chart, err := os.ReadFile(filepath.Join(filepath.Dir(s.page), section.chartFile))
	require.NoError(t, err)
	require.Contains(t, string(chart), "A product")
}

func TestPyTorchKnowsItsCases(t *testing.T) {
	for _, c := range cases() {
		if !slices.Contains(c.peers, torch) {
			continue
		}
		keys := []string{c.name}
		if rest, isLayers := strings.CutPrefix(c.name, "layers/"); isLayers { // it makes these from a table of models
			model, task, _ := strings.Cut(rest, "/")
			keys = []string{model, "layers/{name}/" + task}
		}
		for _, key := range keys {
			require.Contains(t, torchProgram, strconv.Quote(key)+":", c.name)
		}
	}
}
