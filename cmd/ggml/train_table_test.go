package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/testenv"
)

func textFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "table.csv")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// pointsTable has a class that no straight line separates, and a price that is linear.
func pointsTable(t *testing.T) string {
	random, text := rand.New(rand.NewPCG(1, 1)), "id,x,y,shop,side,price\n"
	for i := range 200 {
		x, y, shop, side := random.NormFloat64(), random.NormFloat64(), i%2, "=same"
		if x*y < 0 {
			side = "opposite"
		}
		text += fmt.Sprintf("%d,%.4f,%.4f,%c,%s,%.1f\n", i, x, y, 'a'+shop, side, 1e6+300*x+1000*float64(shop)+random.NormFloat64())
	}
	return textFile(t, text)
}

func lastFigure(t *testing.T, lines []string, name string) float64 {
	text, ok := strings.CutPrefix(lines[len(lines)-1], "test "+name+" ")
	require.True(t, ok, lines)
	require.Contains(t, lines[len(lines)-2], "baseline "+name+" ")
	v, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return v
}

func TestClassesFromATable(t *testing.T) {
	model := filepath.Join(t.TempDir(), "m.gguf")
	lines := succeed(t, "train", "--data", pointsTable(t), "--target", "side", "--ignore", "price", "--epochs", "40", "--out", model)
	assert.GreaterOrEqual(t, lastFigure(t, lines, "accuracy"), 0.9)
	assert.Equal(t, "160 rows to train on, and 40 to test", lines[0])
	assert.Regexp(t, `id +left out +an identifier`, lines[2])

	rows := textFile(t, "SHOP;note;Y;X\nnever seen;;1,5;1,5\n;x;-1;1\n")
	for _, file := range []string{model, quantized(t, model, "-t", "q8_0")} {
		assert.Regexp(t, `^side,probability '=same,[01]\.\d+ opposite,[01]\.\d+$`, strings.Join(succeed(t, "predict", file, rows), " "))
	}
	for want, args := range map[string][]string{
		`no column "shop"`:                    {textFile(t, "x,y\n1,2\n")},
		`line 3, column "y": "tall" is not a`: {textFile(t, "x,y,shop\n1,2,a\n1,tall,a\n")},
		"name a CSV file":                     {},
		"--invert is for pictures":            {rows, "--invert"},
	} {
		output, status := onFiles(t.Context(), append([]string{"predict", model}, args...)...)
		assert.Equal(t, 1, status)
		assert.Contains(t, output, want)
	}
}

func TestNumbersFromATable(t *testing.T) {
	dir := t.TempDir()
	model := filepath.Join(dir, "m.gguf")
	lines := succeed(t, "train", "--data", pointsTable(t), "--target", "price", "--epochs", "3", "--out", model, "--plot", filepath.Join(dir, "p.svg"))
	assert.InDelta(t, 1, lastFigure(t, lines, "rmse"), 0.3, "the noise")
	var baseline float64
	_, err := fmt.Sscanf(lines[len(lines)-2], "baseline rmse %f", &baseline)
	require.NoError(t, err)
	assert.InDelta(t, 583, baseline, 100, "the deviation of the prices")

	predicted := succeed(t, "predict", model, textFile(t, "x,y,shop,side\n10,0,b,opposite\n"))
	require.Equal(t, "price", predicted[0])
	price, err := strconv.ParseFloat(predicted[1], 64)
	require.NoError(t, err)
	assert.InDelta(t, 1e6+3000+1000, price, 3)
}

var seeds = flag.Int("seeds", 1, "how many seeds to try the penguins with")

func TestPenguins(t *testing.T) {
	penguins := testenv.Shared(t, "data", "tables", "penguins.csv")
	var accuracy, rmse float64
	for seed := range *seeds {
		args := []string{"train", "--data", penguins, "--seed", fmt.Sprint(seed + 1), "--target"}
		accuracy += lastFigure(t, succeed(t, append(args, "species")...), "accuracy") / float64(*seeds)
		rmse += lastFigure(t, succeed(t, append(args, "body_mass_g")...), "rmse") / float64(*seeds)
	}
	t.Logf("mean accuracy %.3f, mean rmse %.0f", accuracy, rmse)
	assert.GreaterOrEqual(t, accuracy, 0.97)
	assert.LessOrEqual(t, rmse, 320.0)
}

func TestATableResumesToTheSameModel(t *testing.T) {
	table, dir := pointsTable(t), t.TempDir()
	whole, broken := filepath.Join(dir, "whole.gguf"), filepath.Join(dir, "broken.gguf")
	args := []string{"train", "--data", table, "--target", "side", "--ignore", "price", "--seed", "7", "--epochs", "10"}
	succeed(t, append(args, "--out", whole)...)
	for _, again := range [][]string{args, args[:3]} {
		ctx, cancel := context.WithCancel(t.Context())
		assert.Equal(t, statusInterrupted, run(ctx, append(args, "--out", broken), cancelOn{"epoch  2/10", cancel}, io.Discard))
		cancel()
		assert.Contains(t, succeed(t, append(slices.Clip(again), "--resume", broken)...), "resuming with 2 of 10 epochs done")
		assert.Equal(t, succeed(t, "predict", whole, table), succeed(t, "predict", broken, table))
	}
	output, _ := onFiles(t.Context(), "train", "--data", table, "--resume", whole, "--seed", "8")
	assert.Contains(t, output, "another seed")
}

func TestTableRefusals(t *testing.T) {
	table := pointsTable(t)
	for want, args := range map[string][]string{
		`with --target; the columns are "id", "x"`: {"--data", table},
		"name a CSV file":                          {"--target", "side"},
		"--ignore is for a table":                  {"--ignore", "x"},
		"--model is for images":                    {"--data", table, "--target", "side", "--model", "cnn"},
		"--out would replace --data":               {"--data", table, "--target", "side", "--out", table},
		"classification or regression":             {"--data", table, "--target", "side", "--task", "both"},
		`column "side": "`:                         {"--data", table, "--target", "side", "--task", "regression"},
		"two roles":                                {"--data", table, "--target", "side", "--ignore", "x", "--numbers", "x"},
		`no column "z"`:                            {"--data", table, "--target", "side", "--ignore", "z"},
	} {
		output, status := onFiles(t.Context(), append([]string{"train"}, args...)...)
		assert.Equal(t, 1, status)
		assert.Contains(t, output, want)
	}
}

func TestCellsStayText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "@a": "'@a", "-2+3": "'-2+3", "+a": "'+a", "-1": "-1", "a-b": "a-b", "a;=1": "a;'=1", "\x1b[2J": `\x1b[2J`,
	} {
		assert.Equal(t, want, asText(cell))
	}
}
