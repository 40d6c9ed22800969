package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml"
)

// A column shows how many times as long one contender takes as another.
type column struct{ title, slow, fast string }

var columns = []column{
	{"Packaged ggml", packaged, ours},
	{"Native ggml", native, ours},
	{"PyTorch", torch, ours},
	{"llama.cpp", llamaCPP, ours},
	{"onnxruntime", onnxRuntime, ours},
	{"gonum", pureGo, ours},
	{"Native ggml, when we use it too", native, oursNative},
}

func columnsFor(all []contender) []column {
	return slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return indexOf(all, c.slow) < 0 || indexOf(all, c.fast) < 0 })
}

// A spread summarises the rounds.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	v := slices.Sorted(slices.Values(values))
	return spread{v[0], (v[(len(v)-1)/2] + v[len(v)/2]) / 2, v[len(v)-1]}
}

// ratio compares two contenders round by round, over the rounds that both ran.
func (r result) ratio(c column) (s spread, ok bool) {
	slow, fast := r.by[c.slow], r.by[c.fast]
	if slow == nil || fast == nil {
		return s, false
	}
	ratios := make([]float64, min(len(slow.seconds), len(fast.seconds)))
	for i := range ratios {
		ratios[i] = slow.seconds[i] / fast.seconds[i]
	}
	return spreadOf(ratios), true
}

func tableRow(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func tableTitles(titles ...string) string {
	return tableRow(titles) + tableRow(slices.Repeat([]string{"---"}, len(titles)))
}

func tableHead(all []contender) string {
	titles := []string{"Case", "Our time", "Also measured"}
	for _, c := range columnsFor(all) {
		titles = append(titles, c.title)
	}
	return tableTitles(titles...)
}

func (r result) row(all []contender) string {
	times := spreadOf(r.by[ours].seconds)
	seconds := times.median
	if r.ceiling {
		seconds = times.low
	}
	cells := []string{r.title, duration(seconds), r.remarks(seconds)}
	for _, c := range columnsFor(all) {
		cell := ""
		if s, ok := r.ratio(c); ok {
			cell = fmt.Sprintf("**%s** (%s–%s)", figure(s.median), figure(s.low), figure(s.high))
		}
		cells = append(cells, cell)
	}
	return tableRow(cells)
}

func (r result) remarks(seconds float64) string {
	var remarks []string
	if r.work.amount > 0 {
		remarks = append(remarks, figure(r.work.amount/seconds)+" "+r.work.unit+"/s")
	}
	if r.showPeak {
		remarks = append(remarks, fmt.Sprintf("peak %d MiB", r.by[ours].peakBytes>>20))
		if peer := r.by[onnxRuntime]; peer != nil {
			remarks[len(remarks)-1] += fmt.Sprintf(" against %d", peer.peakBytes>>20)
		}
	}
	if note := r.by[ours].first.Note; note != "" {
		remarks = append(remarks, note)
	}
	return strings.Join(remarks, "; ")
}

// figure formats x with about three significant digits and no exponent.
func figure(x float64) string {
	decimals := 0
	for limit := 100.0; x < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

func duration(seconds float64) string {
	for _, unit := range []string{"s", "ms", "µs"} {
		if seconds >= 1 {
			return figure(seconds) + " " + unit
		}
		seconds *= 1000
	}
	return figure(seconds) + " ns"
}

// processor returns the processor's name where the system gives it.
func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		return string(m[1])
	}
	return runtime.GOARCH
}

func conditions(s settings, l level, results []result) string {
	text := fmt.Sprintf("%s with %s, %d threads, %d rounds; %s, ggml %s", processor(), l.title, s.threads, s.rounds, runtime.Version(), ggml.Version())
	for _, peer := range []string{torch, onnxRuntime} {
		if i := slices.IndexFunc(results, func(r result) bool { return r.by[peer] != nil }); i >= 0 {
			text += ", " + results[i].by[peer].first.Note
		}
	}
	return text + "."
}
