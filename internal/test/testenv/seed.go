package testenv

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
)

// FixSeed makes rapid draw the same cases on every run of t, unless -rapid.seed asks for others.
func FixSeed(t testing.TB) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		t.Cleanup(func() { require.NoError(t, seed.Set("0")) })
	}
}
