package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

// A fileType is a type that a file can be converted to.
type fileType struct {
	number uint32 // in general.file_type, as llama.cpp counts
	// narrow stands in where rows are not a whole number of the type's blocks.
	// It has blocks of 32 and no fewer bits; for a type with such blocks, it is F16.
	narrow ggml.Type
}

var fileTypes = map[ggml.Type]fileType{
	ggml.TypeF32: {number: 0}, ggml.TypeF16: {number: 1}, ggml.TypeBF16: {number: 32},

	ggml.TypeQ4_0: {2, ggml.TypeF16}, ggml.TypeQ4_1: {3, ggml.TypeF16}, ggml.TypeQ5_0: {8, ggml.TypeF16}, ggml.TypeQ5_1: {9, ggml.TypeF16},
	ggml.TypeQ8_0: {7, ggml.TypeF16}, ggml.TypeIQ4_NL: {25, ggml.TypeF16}, ggml.TypeMXFP4: {38, ggml.TypeF16},

	ggml.TypeQ1_0: {40, ggml.TypeQ4_0}, ggml.TypeTQ1_0: {36, ggml.TypeQ4_0}, ggml.TypeTQ2_0: {37, ggml.TypeQ4_0},
	ggml.TypeQ2_K: {10, ggml.TypeQ4_0}, ggml.TypeQ3_K: {11, ggml.TypeQ4_0},
	ggml.TypeQ4_K: {14, ggml.TypeQ5_0}, ggml.TypeQ5_K: {16, ggml.TypeQ5_1}, ggml.TypeQ6_K: {18, ggml.TypeQ8_0},

	ggml.TypeIQ1_S: {24, ggml.TypeIQ4_NL}, ggml.TypeIQ1_M: {31, ggml.TypeIQ4_NL},
	ggml.TypeIQ2_XXS: {19, ggml.TypeIQ4_NL}, ggml.TypeIQ2_XS: {20, ggml.TypeIQ4_NL}, ggml.TypeIQ2_S: {29, ggml.TypeIQ4_NL},
	ggml.TypeIQ3_XXS: {23, ggml.TypeIQ4_NL}, ggml.TypeIQ3_S: {26, ggml.TypeIQ4_NL}, ggml.TypeIQ4_XS: {30, ggml.TypeIQ4_NL},
}

func typeNames() string {
	var names []string
	for t := range fileTypes {
		names = append(names, t.String())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func parseType(name string) (ggml.Type, error) {
	for t := range fileTypes {
		if strings.EqualFold(t.String(), name) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("--type must be one of: %s", typeNames())
}

// llamaKeeps matches the weights that llama-quantize leaves as they are, in any
// architecture: llama.cpp takes most of them in F32 only, and the rest are small and sensitive.
var llamaKeeps = regexp.MustCompile(strings.Join([]string{
	`_norm\.weight`,
	`ffn_gate_inp\.weight`,                                                          // the router of experts
	`ssm_conv1d|shortconv\.conv\.weight`,                                            // convolutions along the sequence
	`altup|laurel|per_layer_model_proj`,                                             // Gemma 3n's small projections
	`^(position_embd|token_types)\.weight$|attn_rel_b\.weight`,                      // tables that are added
	`time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight`,              // RWKV's mixing
	`\.(position_embd|rel_pos|patch_embd|patch_merger)|sam\.(pos_embd|neck\.|net_)`, // the ends of image encoders
}, "|"))

// otherKeeps is the default of --keep for any other file. It matches what
// models tend to add, or to multiply element by element.
const otherKeeps = `norm|bias|ffn_gate_inp|position_embd|token_types|ssm_(a|d|conv1d)\b`

// isForLlamaCpp reports whether a file holds a language model, or the image and sound encoders of one.
func isForLlamaCpp(meta *gguf.Metadata) bool {
	architecture, _ := gguf.Get[string](meta, "general.architecture") // a file may have none
	_, hasBlocks := meta.Lookup(architecture + ".block_count")
	return hasBlocks || architecture == "clip"
}

// holdsWeights reports whether t is of a type that can be converted.
func holdsWeights(t gguf.TensorInfo) bool {
	_, known := fileTypes[t.Type]
	return known || t.Type.IsQuantized()
}

// choose returns the type that t is to have, and why.
func (q *quantizer) choose(t gguf.TensorInfo) (ggml.Type, string) {
	isMatrix := len(t.Shape) > 1 && t.Nelements() > t.Shape[0]
	kept := q.keep.MatchString(t.Name) || q.forLlamaCpp && (!strings.HasSuffix(t.Name, "weight") || llamaKeeps.MatchString(t.Name))
	if !isMatrix || !holdsWeights(t) || kept {
		return t.Type, "copied"
	}
	misfit := fmt.Sprintf("rows do not fit blocks of %d", q.target.BlckSize())
	switch width, narrow := t.Shape[0], fileTypes[q.target].narrow; {
	case width%q.target.BlckSize() == 0:
	case width%narrow.BlckSize() == 0 && narrow != ggml.TypeF16:
		return narrow, misfit
	case width == 1 || t.Type == ggml.TypeBF16: // a vector on its side, or as small as F16 and of wider range
		return t.Type, "copied"
	default:
		return ggml.TypeF16, misfit
	}
	if ggml.QuantizeRequiresImatrix(q.target) && !q.hasImportance(t) {
		return ggml.TypeQ2_K, "not in the importance matrix"
	}
	return q.target, "converted"
}
