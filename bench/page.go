package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ggml/ggml/internal/base/atomicfile"
)

// A section is the part of a page between two lines, with the chart that it shows.
type section struct{ begin, end, chartFile string }

var sweepSection = section{"<!-- sweep: written by bench/run --update -->\n", "<!-- end of sweep -->\n", "sweep.svg"}

// tableSection is one for each level, since a machine may lack the others.
func tableSection(l level) section {
	return section{
		begin:     fmt.Sprintf("<!-- results with %s: written by bench/run --update -->\n", l.title),
		end:       fmt.Sprintf("<!-- end of results with %s -->\n", l.title),
		chartFile: fmt.Sprintf("performance-%s.svg", strings.ToLower(l.title)),
	}
}

// updatePage replaces the sections for which there are results.
func updatePage(s settings, tables []table, sweeps []sweepResult) error {
	for _, t := range tables {
		section := tableSection(t.level)
		var text strings.Builder
		fmt.Fprintf(&text, "%s\n\n![How many times as long each peer takes, by case](%s)\n\n", conditions(s, t.level, t.results), section.chartFile)
		text.WriteString(tableHead(t.contenders))
		for _, r := range t.results {
			text.WriteString(r.row(t.contenders))
		}
		if err := section.replace(s.page, text.String()+"\n", tableChart(t.results)); err != nil {
			return err
		}
	}
	if len(sweeps) == 0 {
		return nil
	}
	text := fmt.Sprintf("%s, %d threads, against %s ggml.\n\n![The lowest, median and highest ratio of each kind of case](%s)\n\n%s\n%s\n",
		processor(), s.threads, sweeps[0].peer, sweepSection.chartFile, sweepSummary(sweeps), sweepMisses(sweeps))
	return sweepSection.replace(s.page, text, sweepChart(sweeps))
}

func (s section) replace(path, text string, c chart) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), s.begin)
	_, after, found := strings.Cut(rest, s.end)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, s.begin, s.end)
	}
	if err := atomicfile.Write(filepath.Join(filepath.Dir(path), s.chartFile), c.draw); err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, before+s.begin+text+s.end+after)
		return err
	})
}
