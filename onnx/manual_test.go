package onnx_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/onnx/internal/plain"
)

//go:generate go test -run TestTheManualListsEveryOperator -update

var update = flag.Bool("update", false, "rewrite the table of operators in the manual")

func operatorTable() string {
	var table strings.Builder
	table.WriteString("\n| Operator | Opsets | First operand |\n|---|---|---|\n")
	for _, op := range plain.Operators() {
		fmt.Fprintf(&table, "| %s | %d to %d | %s |\n", op.Name, op.Since, plain.MaxOpset, op.Takes)
	}
	return table.String()
}

func TestTheManualListsEveryOperator(t *testing.T) {
	const path, marker = "../docs/onnx.md", "<!-- operators, by go generate ./onnx -->\n"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	prose, table, found := strings.Cut(string(page), marker)
	require.True(t, found)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(prose+marker+operatorTable()), 0o600))
		return
	}
	assert.Equal(t, operatorTable(), table, "run go generate ./onnx")
}
