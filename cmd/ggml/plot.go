package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/nn"
)

// newCanvas returns a canvas in the format that path's extension names.
func newCanvas(path string) (vg.CanvasWriterTo, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	canvas, err := draw.NewFormattedCanvas(10*vg.Inch, 4*vg.Inch, format)
	if err != nil {
		return nil, fmt.Errorf("cannot plot to %s: end its name in .png, .svg or .pdf", path)
	}
	return canvas, nil
}

// plotHistory draws the loss and another figure side by side.
func plotHistory(path string, history nn.History, shown figure) error {
	loss, err := curves(history, "loss", func(m nn.Metrics) float64 { return m.Loss })
	if err != nil {
		return err
	}
	other, err := curves(history, shown.name, shown.of)
	if err != nil {
		return err
	}
	loss.Legend.Top = true

	canvas, err := newCanvas(path)
	if err != nil {
		return err
	}
	const margin = 4 * vg.Millimeter
	tiles := draw.Tiles{Rows: 1, Cols: 2, PadX: 2 * margin, PadTop: margin, PadBottom: margin, PadLeft: margin, PadRight: margin}
	panels := plot.Align([][]*plot.Plot{{loss, other}}, tiles, draw.New(canvas))[0]
	loss.Draw(panels[0])
	other.Draw(panels[1])
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := canvas.WriteTo(w)
		return err
	})
}

func curves(history nn.History, title string, of func(nn.Metrics) float64) (*plot.Plot, error) {
	const maxTicks = 10
	var train, test plotter.XYs
	var ticks plot.ConstantTicks
	for _, e := range history {
		x := float64(e.Number)
		train = append(train, plotter.XY{X: x, Y: of(e.Train)})
		if y := of(e.Validation); plotter.CheckFloats(y) == nil {
			test = append(test, plotter.XY{X: x, Y: y})
		}
		if e.Number%((len(history)+maxTicks-1)/maxTicks) == 0 {
			ticks = append(ticks, plot.Tick{Value: x, Label: strconv.Itoa(e.Number)})
		}
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.X.Tick.Marker = title, "Epoch", ticks
	p.Add(plotter.NewGrid())
	return p, plotutil.AddLinePoints(p, "training", train, "test", test)
}
