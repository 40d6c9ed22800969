package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/bench/internal/sweep"
)

var someSweep = sweepResult{level: level{title: "AVX2"}, peer: native, cases: []swept{
	{Case: &sweep.Case{Name: "Sum f16(8)", Op: "Sum", Kind: sweep.Others}, ours: 2e-6, peer: 1e-6},
	{Case: &sweep.Case{Name: "Sum f32(8)", Op: "Sum", Kind: sweep.Others}, ours: 1e-6, peer: 0.95e-6},
	{Case: &sweep.Case{Name: "MulMat f32(8) f32(8)", Op: "MulMat", Kind: sweep.Products}, ours: 1e-6, peer: 0.95e-6, own: true},
}}

func TestTheSweepMarksOurKernelsAndEachKindsGoal(t *testing.T) {
	require.Regexp(t, `0.50 ! ggml's +2.00 µs  Sum f16\(8\)\n +0.95   ggml's .*\n +0.95 ! ours .*MulMat`, someSweep.listing())
}

func TestUpdateWritesTheSweepAndLeavesTheTable(t *testing.T) {
	s := settings{page: filepath.Join(t.TempDir(), "page.md")}
	table := tableSection(someSweep.level).begin + "kept\n" + tableSection(someSweep.level).end
	require.NoError(t, os.WriteFile(s.page, []byte(table+sweepSection.begin+"outdated\n"+sweepSection.end), 0o600))
	require.NoError(t, updatePage(s, nil, []sweepResult{someSweep}))
	page, err := os.ReadFile(s.page)
	require.NoError(t, err)
	require.NotContains(t, string(page), "outdated")
	for _, want := range []string{table, "| Products | AVX2 | 1 | 1 | 1.0 | 1 | 0.95 |", "| Sum | AVX2 | ggml's | `f16(8)` 0.50 |\n"} {
		require.Contains(t, string(page), want)
	}
	require.FileExists(t, filepath.Join(filepath.Dir(s.page), sweepSection.chartFile))
}

func TestALevelNeedsItsPeerToExist(t *testing.T) {
	t.Setenv("GGML_PEER", t.TempDir())
	_, err := parseLevels("best")
	require.ErrorContains(t, err, "GGML_PEER")
	_, err = parseLevels("sse2")
	require.ErrorContains(t, err, "best and avx2")
}
