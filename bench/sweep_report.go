package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/bench/internal/sweep"
)

func (r sweepResult) where(keep func(swept) bool) []swept {
	return slices.DeleteFunc(slices.Clone(r.cases), func(c swept) bool { return !keep(c) })
}

func (r sweepResult) ofKind(kind sweep.Kind) []swept {
	return r.where(func(c swept) bool { return c.Kind == kind })
}

func ratiosOf(cases []swept) spread {
	ratios := make([]float64, len(cases))
	for i, c := range cases {
		ratios[i] = c.ratio()
	}
	return spreadOf(ratios)
}

// listing has a line for every case.
func (r sweepResult) listing() string {
	var text strings.Builder
	fmt.Fprintf(&text, "The sweep with %s, worst first. The ratio is %s ggml's time divided by ours; ! marks one below its goal.\n\n", r.level.title, r.peer)
	fmt.Fprintf(&text, "%7s   %-7s %9s  %s\n", "Ratio", "Kernel", "Our time", "Case")
	for _, c := range r.cases {
		mark, kernel := "", "ggml's"
		if c.below() {
			mark = "!"
		}
		if c.own {
			kernel = "ours"
		}
		fmt.Fprintf(&text, "%7s %1s %-7s %9s  %s\n", figure(c.ratio()), mark, kernel, duration(c.ours), c.Name)
	}
	return text.String()
}

// sweepSummary has a row for each kind of case at each level.
func sweepSummary(results []sweepResult) string {
	text := tableTitles("Kind", "Level", "Cases", "On our kernels", "Goal", "Below it", "Lowest", "Median", "Highest")
	for _, kind := range sweep.Kinds {
		for _, r := range results {
			cases := r.ofKind(kind)
			if len(cases) == 0 {
				continue
			}
			own, below := r.where(func(c swept) bool { return c.Kind == kind && c.own }), r.where(func(c swept) bool { return c.Kind == kind && c.below() })
			s := ratiosOf(cases)
			text += tableRow([]string{
				string(kind), r.level.title, strconv.Itoa(len(cases)), strconv.Itoa(len(own)), fmt.Sprintf("%.1f", kind.Goal()),
				strconv.Itoa(len(below)), figure(s.low), "**" + figure(s.median) + "**", figure(s.high),
			})
		}
	}
	return text
}

// sweepMisses names the cases that are below their goal, with a row for each op and kernel.
func sweepMisses(results []sweepResult) string {
	rows := ""
	for _, r := range results {
		for misses := r.where(swept.below); len(misses) > 0; {
			worst := misses[0]
			alike := func(c swept) bool { return c.Op == worst.Op && c.own == worst.own }
			var names []string
			for _, c := range misses {
				if alike(c) {
					names = append(names, fmt.Sprintf("`%s` %s", strings.TrimPrefix(c.Name, c.Op+" "), figure(c.ratio())))
				}
			}
			kernel := "ggml's"
			if worst.own {
				kernel = "ours"
			}
			rows += tableRow([]string{worst.Op, r.level.title, kernel, strings.Join(names, "; ")})
			misses = slices.DeleteFunc(misses, alike)
		}
	}
	if rows == "" {
		return "No case is below its goal.\n"
	}
	return "<details><summary>Each case below its goal</summary>\n\n" + tableTitles("Op", "Level", "Kernel", "Operands and ratio") + rows + "\n</details>\n"
}
