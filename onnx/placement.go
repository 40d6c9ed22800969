package onnx

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ggml/ggml/onnx/internal/engine"
)

// DeviceInfo says where a model's nodes run. That is decided when a run first
// reaches a node, and may differ between shapes; these are the latest decisions.
type DeviceInfo struct {
	Device     string // the name of the backend, such as "CPU" or "CUBLAS0"
	Placements []Placement
}

// Placement counts the nodes of one operator that run in one place.
type Placement struct {
	Operator string
	// Where is the name of a backend, for a node in a ggml graph; "Go"; "folded",
	// for one that is computed once from constants and shapes; or "not run".
	Where string
	Nodes int
}

func nameOf(place engine.Place, device string) string {
	return [...]string{
		engine.NotRun: "not run", engine.Folded: "folded", engine.OnDevice: device, engine.OnCPU: "CPU", engine.InGo: "Go",
	}[place]
}

// DeviceInfo says what ran where. It is empty once the model is freed. It is ggmlR's onnx_device_info.
func (m *Model) DeviceInfo() DeviceInfo {
	e, err := m.acquire()
	if err != nil {
		return DeviceInfo{}
	}
	defer m.running.Done()
	info := DeviceInfo{Device: e.Device()}
	for work, nodes := range e.Placements() {
		info.Placements = append(info.Placements, Placement{work.Operator, nameOf(work.Place, info.Device), nodes})
	}
	slices.SortFunc(info.Placements, func(a, b Placement) int {
		return cmp.Or(strings.Compare(a.Where, b.Where), strings.Compare(a.Operator, b.Operator))
	})
	return info
}

// String returns a line for each place, with its operators and their counts.
func (d DeviceInfo) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-12s %s", "Device", d.Device)
	for i, p := range d.Placements {
		separator := ", "
		if i == 0 || p.Where != d.Placements[i-1].Where {
			separator = fmt.Sprintf("\n%-12s ", p.Where)
		}
		fmt.Fprint(&b, separator, p.Operator, " ", p.Nodes)
	}
	return b.String() + "\n"
}

// Timing is the time that the nodes of one operator take in one place.
type Timing struct {
	// Operator is its name; "(copies)" for moving values into and out of graphs; or
	// "(graph)" for all that runs in graphs on a device other than the CPU.
	Operator string
	Where    string // as in [Placement]
	Time     time.Duration
}

// Profile shows where the time of a run goes, the longest first. It computes node by
// node and so without fusion, which makes the sum more than [Model.Run] takes.
func (m *Model) Profile(ctx context.Context, inputs map[string]*Value) ([]Timing, error) {
	times, err := runWith(ctx, m, inputs, (*engine.Engine).Profile)
	if err != nil {
		return nil, failed("Profile", err)
	}
	var timings []Timing
	device := m.DeviceInfo().Device
	for work, took := range times {
		timings = append(timings, Timing{work.Operator, nameOf(work.Place, device), took})
	}
	slices.SortFunc(timings, func(a, b Timing) int { return cmp.Compare(b.Time, a.Time) })
	return timings, nil
}
