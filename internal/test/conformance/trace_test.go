package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// opening makes the context 1 and in it the tensor 2, which holds -1, 2, -3, 4.
const opening = `{"fn":"ggml_init","args":{"mem_size":1048576,"no_alloc":false},"ret":{"h":1}},
	{"fn":"ggml_new_tensor_2d","args":{"ctx":{"h":1},"type":0,"ne0":2,"ne1":2},"ret":{"h":2}},
	{"fn":"ggml_set_f32","args":{"tensor":{"h":2},"data":{"dim":[2,2],"data":[-1,2,-3,4]}},"ret":null},`

// computed runs the tensor 3 as the graph 4.
const computed = `,{"fn":"ggml_build_forward_expand","args":{"ctx":{"h":1},"tensor":{"h":3}},"ret":{"h":4}},
	{"fn":"ggml_graph_compute","args":{"ctx":{"h":1},"graph":{"h":4}},"ret":null},`

const absolute = `{"fn":"ggml_abs","args":{"ctx":{"h":1},"a":{"h":2}},"ret":{"h":3}}` + computed

var pass, fail, skip = Tally{Passed: 1}, Tally{Failed: 1}, Tally{Skipped: 1}

// pin replaces the pins for the rest of the test.
func pin(t *testing.T, lines string) {
	before := pinned
	t.Cleanup(func() { pinned = before })
	pinned = lines
}

// runCalls runs the trace t/1.
func runCalls(t *testing.T, calls string) (Tally, string) {
	return runText(t, strings.NewReplacer("\n", "", "\t", "").Replace(`{"id":"t/1","calls":[`+calls+`]}`), Config{})
}

func get(handle, outcome string) string {
	return `{"fn":"ggml_get_f32","args":{"tensor":{"h":` + handle + `}},` + outcome + `}`
}

func runText(t *testing.T, text string, cfg Config) (Tally, string) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "traces"), 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "traces", "any.jsonl"), []byte(text), 0o600))
	var out strings.Builder
	tally, err := Run(dir, cfg, &out)
	require.NoError(t, err)
	return tally, out.String()
}

func TestRunnerTellsAgreementFromDisagreement(t *testing.T) {
	pin(t, "t/1 "+clampInput)
	for name, test := range map[string]struct {
		calls string
		want  Tally
	}{
		"right values":       {absolute + get("3", `"ret":[1,2,3,4.0004]`), pass},
		"past the tolerance": {absolute + get("3", `"ret":[1,2,3,4.0006]`), fail},
		"too few values":     {absolute + get("3", `"ret":[1,2,3]`), fail},
		"NaN expected":       {absolute + get("3", `"ret":[1,2,3,"NaN"]`), fail},
		"no value expected":  {absolute + get("3", `"ret":null`), fail},
		"loose":              {absolute + get("3", `"loose":true,"ret":[0]`), pass},
		"error expected":     {absolute + get("3", `"error":true`), fail},
		"error given":        {`{"fn":"ggml_reshape_1d","args":{"ctx":{"h":1},"a":{"h":2},"ne0":5},"error":true}`, pass},
		"error unexpected":   {`{"fn":"ggml_reshape_1d","args":{"ctx":{"h":1},"a":{"h":2},"ne0":5},"loose":true,"ret":{"h":3}}`, fail},
		"unknown handle":     {get("9", `"error":true`), fail},
		"unknown function":   {`{"fn":"ggml_nothing","args":{},"error":true}`, fail},
		"inexact integer":    {`{"fn":"ggml_nelements","args":{"tensor":{"h":2}},"ret":4.00001}`, fail},
		"another handle":     {absolute + `{"fn":"ggml_graph_node","args":{"graph":{"h":4},"i":0},"ret":{"h":2}}`, fail},
		"non-finite values": {
			`{"fn":"ggml_diag_mask_inf_inplace","args":{"ctx":{"h":1},"a":{"h":2},"n_past":0},"ret":{"h":3}}` + computed +
				get("2", `"ret":[-1,"-Inf",-3,4]`), pass,
		},
		"calls that print": {
			absolute + `{"fn":"ggml_graph_print","args":{"graph":{"h":4}},"ret":null},
			{"fn":"ggml_print_objects","args":{"ctx":{"h":1}},"ret":null},
			{"fn":"ggml_graph_dump_dot","args":{"graph":{"h":4},"leafs":null,"filename":"/no/such/folder/g.dot"},"ret":null},
			{"fn":"ggml_vulkan_status","args":{},"ret":null},
			{"fn":"ggml_cpu_has_avx512_bf16","args":{},"loose":true,"ret":false}`, pass,
		},
		"declared difference": {
			`{"fn":"ggml_clamp","args":{"ctx":{"h":1},"a":{"h":2},"min_val":0,"max_val":"Inf"},"ret":{"h":3}}` + computed +
				get("2", `"ret":[0,2,0,4]`), skip,
		},
		"near a difference": {
			`{"fn":"ggml_clamp","args":{"ctx":{"h":1},"a":{"h":2},"min_val":0,"max_val":"Inf"},"ret":{"h":3}}` + computed +
				get("3", `"ret":[0,2,0,5]`), fail,
		},
	} {
		line := strings.NewReplacer("\n", "", "\t", "").Replace(`{"id":"t/1","calls":[` + opening + test.calls + `]}`)
		for _, cfg := range []Config{{}, {NoAccelerator: true}} {
			tally, out := runText(t, "\ufeff"+line+"\r\n\r\n", cfg)
			assert.Equal(t, test.want, tally, "%s: %s", name, out)
			assert.Equal(t, test.want != pass, strings.Contains(out, " t/1: call "), "%s: %s", name, out)
		}
	}
}

func TestUnreadableInputIsNotAPass(t *testing.T) {
	tally, out := runText(t, "\n{\"id\":\n{}\n", Config{})
	assert.Equal(t, Tally{Failed: 2}, tally)
	assert.Contains(t, out, "FAIL any.jsonl:2: ")

	_, err := Run(t.TempDir(), Config{}, new(strings.Builder))
	assert.ErrorContains(t, err, "holds none of the folders")
}
