package terminal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggml/ggml/internal/base/terminal"
)

func TestPrintable(t *testing.T) {
	assert.Equal(t, "a\\x1b[2J\n\xc3", terminal.Printable("a\x1b[2J\n\xc3"))
	assert.Equal(t, `\u009b2J \x9b2J \x7f\x0d`, terminal.Printable("\u009b2J \x9b2J \x7f\r"))
	assert.Equal(t, "Û‛\t", terminal.Printable("Û‛\t"), "both end in the byte 9b")
}
