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

var (
	tableSection = section{"<!-- results: written by bench/run --update -->\n", "<!-- end of results -->\n", "performance.svg"}
	sweepSection = section{"<!-- sweep: written by bench/run --update -->\n", "<!-- end of sweep -->\n", "sweep.svg"}
)

// updatePage replaces the sections for which there are results. The chart of the tables is that of the first.
func updatePage(s settings, tables []table, sweeps []sweepResult) error {
	if len(tables) > 0 {
		var text strings.Builder
		for i, t := range tables {
			text.WriteString(conditions(s, t.level, t.results) + "\n\n")
			if i == 0 {
				fmt.Fprintf(&text, "![How many times as long each peer takes, by case](%s)\n\n", tableSection.chartFile)
			}
			text.WriteString(tableHead(t.contenders))
			for _, r := range t.results {
				text.WriteString(r.row(t.contenders))
			}
			text.WriteString("\n")
		}
		if err := tableSection.replace(s.page, text.String(), tableChart(tables[0].results)); err != nil {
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
