package fit

import (
	"encoding/json"
	"math"
)

// A Figure is a number that JSON can hold even if it is not finite: it is then
// written as null, which is read as NaN.
type Figure float64

// Finite reports whether x is neither NaN nor infinite.
func Finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// MarshalJSON writes a number or null.
func (f Figure) MarshalJSON() ([]byte, error) {
	if !Finite(float64(f)) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(f))
}

// UnmarshalJSON reads a number or null.
func (f *Figure) UnmarshalJSON(text []byte) error {
	*f = Figure(math.NaN())
	return json.Unmarshal(text, (*float64)(f))
}
