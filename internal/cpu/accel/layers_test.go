package accel

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheVectorLayersUseIntrinsics(t *testing.T) {
	intrinsic := regexp.MustCompile(`\b(_mm\d*_\w+|__m(128|256|512|mask)\w*|__v\d+[a-z]{2}|_cvts\w+|__builtin_cpu_supports)\b|intrin\.h|arm_neon\.h`)
	sources, err := filepath.Glob("*.[ch]")
	require.NoError(t, err)
	require.NotEmpty(t, sources)
	for _, name := range sources {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		if !strings.HasPrefix(name, "simd_") {
			assert.Empty(t, intrinsic.FindAllString(string(text), 3), name)
		}
	}
}
