package fit

import "math"

// StepDecay returns what rate, which holds after from epochs, has become after
// to epochs, when every stepSize-th of them multiplies it by gamma.
func StepDecay(rate, gamma float64, stepSize, from, to int) float64 {
	return rate * math.Pow(gamma, float64(to/stepSize-from/stepSize))
}

// Cosine returns the rate on half a cosine wave from first to last, once the
// share elapsed of it has passed. Beyond 1 the rate rises again.
func Cosine(first, last, elapsed float64) float64 {
	return last + (first-last)*(1+math.Cos(math.Pi*elapsed))/2
}

// A Plateau notices when a figure that should fall has stopped falling.
type Plateau struct {
	patience, stalled int
	minDelta, best    float64
}

// NewPlateau returns a Plateau that waits for patience figures in a row, and at
// least one, that do not beat the best by more than minDelta.
func NewPlateau(patience int, minDelta float64) *Plateau {
	return &Plateau{patience: max(patience, 1), minDelta: minDelta, best: math.Inf(1)}
}

// Observe takes the next figure, of which NaN beats nothing. It reports whether
// patience has just run out, which it does anew after each further wait.
func (p *Plateau) Observe(figure float64) bool {
	if figure < p.best-p.minDelta {
		p.best, p.stalled = figure, 0
		return false
	}
	p.stalled++
	return p.stalled%p.patience == 0
}

// Reached reports whether patience has run out since the best figure.
func (p *Plateau) Reached() bool { return p.stalled >= p.patience }
