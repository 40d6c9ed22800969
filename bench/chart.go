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
)

// The peers that the chart shows: the two that are hard to beat.
var charted = []struct {
	column
	color  color.Color
	shape  draw.GlyphDrawer
	offset float64 // from the case's line, so that the two never hide each other
}{
	{columns[1], color.RGBA{0x00, 0x72, 0xb2, 0xff}, draw.CircleGlyph{}, 0.15},
	{columns[2], color.RGBA{0xd5, 0x5e, 0x00, 0xff}, draw.BoxGlyph{}, -0.15},
}

// drawChart writes an SVG with a line for each case, and on it each peer's ratio and range.
func drawChart(w io.Writer, results []result) error {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.by[native] == nil && r.by[torch] == nil })
	slices.Reverse(results)

	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p := plot.New()
	p.X.Label.Text = "The peer's time divided by ours: right of 1, we are faster"
	p.X.Scale, p.X.Min, p.X.Max = plot.LogScale{}, 0.5, 100
	var ticks plot.ConstantTicks
	for _, x := range []float64{0.5, 1, 2, 5, 10, 20, 50, 100} {
		ticks = append(ticks, plot.Tick{Value: x, Label: strconv.FormatFloat(x, 'g', -1, 64)})
	}
	p.X.Tick.Marker = ticks
	p.Legend.Top, p.Legend.Padding = true, 4

	titles := make([]string, len(results), len(results)+1)
	for i, r := range results {
		titles[i] = r.title
	}
	p.NominalY(append(titles, "")...)

	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xe0}, color.Gray{0xf0}
	parity := &plotter.Line{XYs: plotter.XYs{{X: 1, Y: -0.5}, {X: 1, Y: float64(len(results)) + 1}}, LineStyle: plotter.DefaultLineStyle}
	p.Add(grid, parity)

	for _, peer := range charted {
		dots := &plotter.Scatter{GlyphStyle: draw.GlyphStyle{Color: peer.color, Radius: 3, Shape: peer.shape}}
		for i, r := range results {
			if s, ok := r.ratio(peer.column); ok {
				y := float64(i) + peer.offset
				dots.XYs = append(dots.XYs, plotter.XY{X: s.median, Y: y})
				p.Add(&plotter.Line{XYs: plotter.XYs{{X: s.low, Y: y}, {X: s.high, Y: y}}, LineStyle: draw.LineStyle{Color: peer.color, Width: 1}})
			}
		}
		if len(dots.XYs) > 0 {
			p.Add(dots)
			p.Legend.Add(peer.title, dots)
		}
	}
	svg, err := p.WriterTo(760, vg.Length(80+20*len(results)), "svg")
	if err != nil {
		return err
	}
	_, err = svg.WriteTo(w)
	return err
}
