package main

import (
	"image/color"
	"io"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ggml/ggml/bench/internal/sweep"
)

// A chart has a line for each title, and on it each series' median ratio and range.
type chart struct {
	titles []string
	series []chartSeries
}

type chartSeries struct {
	title  string
	ratios map[string]spread // by the line's title
}

var seriesStyles = []draw.GlyphStyle{
	{Color: color.RGBA{0x00, 0x72, 0xb2, 0xff}, Radius: 3, Shape: draw.CircleGlyph{}},
	{Color: color.RGBA{0xd5, 0x5e, 0x00, 0xff}, Radius: 3, Shape: draw.BoxGlyph{}},
	{Color: color.RGBA{0x00, 0x9e, 0x73, 0xff}, Radius: 3, Shape: draw.PyramidGlyph{}},
	{Color: color.RGBA{0xcc, 0x79, 0xa7, 0xff}, Radius: 3, Shape: draw.CrossGlyph{}},
}

// tableChart shows the peers that are hard to beat.
func tableChart(results []result) (c chart) {
	for _, peer := range columns {
		if peer.fast != ours || peer.slow == packaged || peer.slow == pureGo {
			continue
		}
		c.series = append(c.series, chartSeries{peer.title, map[string]spread{}})
		for _, r := range results {
			if s, ok := r.ratio(peer); ok {
				c.series[len(c.series)-1].ratios[r.title] = s
			}
		}
	}
	for _, r := range results {
		if slices.ContainsFunc(c.series, func(s chartSeries) bool { return s.ratios[r.title] != spread{} }) {
			c.titles = append(c.titles, r.title)
		}
	}
	return c
}

func sweepChart(results []sweepResult) (c chart) {
	for _, kind := range sweep.Kinds {
		c.titles = append(c.titles, string(kind))
	}
	for _, r := range results {
		series := chartSeries{r.level.title, map[string]spread{}}
		for _, kind := range sweep.Kinds {
			if cases := r.ofKind(kind); len(cases) > 0 {
				series.ratios[string(kind)] = ratiosOf(cases)
			}
		}
		c.series = append(c.series, series)
	}
	return c
}

// draw writes the chart as SVG.
func (c chart) draw(w io.Writer) error {
	titles := slices.Clone(c.titles)
	slices.Reverse(titles)

	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p := plot.New()
	p.X.Label.Text = "The peer's time divided by ours: right of 1, we are faster"
	p.X.Scale, p.X.Min, p.X.Max = plot.LogScale{}, 0.5, 100
	var ticks plot.ConstantTicks
	for _, x := range []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100} {
		ticks = append(ticks, plot.Tick{Value: x, Label: strconv.FormatFloat(x, 'g', -1, 64)})
	}
	p.X.Tick.Marker = ticks
	p.Legend.Top, p.Legend.Padding = true, 4
	p.NominalY(append(titles, "")...)

	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xe0}, color.Gray{0xf0}
	parity := &plotter.Line{XYs: plotter.XYs{{X: 1, Y: -0.5}, {X: 1, Y: float64(len(titles)) + 1}}, LineStyle: plotter.DefaultLineStyle}
	p.Add(grid, parity)

	for k, series := range c.series {
		dots := &plotter.Scatter{GlyphStyle: seriesStyles[k%len(seriesStyles)]}
		for i, title := range titles {
			if s, ok := series.ratios[title]; ok {
				y := float64(i) + 0.15 - 0.3*float64(k%2) // so that neighbours never hide each other
				dots.XYs = append(dots.XYs, plotter.XY{X: s.median, Y: y})
				p.Add(&plotter.Line{XYs: plotter.XYs{{X: s.low, Y: y}, {X: s.high, Y: y}}, LineStyle: draw.LineStyle{Color: dots.Color, Width: 1}})
			}
		}
		if len(dots.XYs) > 0 {
			p.Add(dots)
			p.Legend.Add(series.title, dots)
		}
	}
	svg, err := p.WriterTo(760, vg.Length(80+20*len(titles)), "svg")
	if err != nil {
		return err
	}
	_, err = svg.WriteTo(w)
	return err
}
