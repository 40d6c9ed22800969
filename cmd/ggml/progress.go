package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// plainInterval is the time between progress lines when the output is not a terminal.
const plainInterval = 5 * time.Second

// progress shows how far a job is: as a bar on a terminal, and otherwise as a
// plain line every few seconds. A failure to draw never fails the job.
type progress struct {
	w     io.Writer
	label string
	total int
	bar   *progressbar.ProgressBar // nil unless w is a terminal
	shown time.Time
}

func newProgress(w io.Writer, label string, total int) *progress {
	p := &progress{w: w, label: label, total: total, shown: time.Now()}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(w),
			progressbar.OptionSetDescription(label),
			progressbar.OptionSetWidth(30),
			progressbar.OptionThrottle(50*time.Millisecond),
			progressbar.OptionClearOnFinish())
	}
	return p
}

// set reports that done units of the total are finished.
func (p *progress) set(done int) {
	switch {
	case p.bar != nil:
		_ = p.bar.Set(done)
	case time.Since(p.shown) >= plainInterval && done < p.total:
		p.shown = time.Now()
		fmt.Fprintf(p.w, "%s: %d%%\n", p.label, 100*done/p.total)
	}
}

// finish erases the bar, so that other output can follow.
func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
