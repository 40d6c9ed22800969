package llama

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ggml/ggml/gguf"
)

// Files often leave out which tokens are special, or call them ordinary, so
// llama.cpp knows many by their text. These tables say what it makes of them.
var (
	endPieces = strings.Fields(`</s> <eos> <EOT> _<EOT> [EOS] [EOT] <turn|> <end_of_turn> <end_of_utterance> <|call|> <|calls|> <|end|>
		<|end_of_text|> <|endoftext|> <|eom_id|> <|eot_id|> <|flush|> <|im_end|> <|return|> <|tool_response> <｜end▁of▁sentence｜>`)
	visiblePieces = strings.Fields(`<|channel|> <|constrain|> <|message|> <|start|>`)

	// The markers for filling in the middle of a text. Each is looked for by
	// its text only if the file has none of its keys.
	infillMarkers = []struct {
		keys, pieces string
		ends         bool
	}{
		{"fim_pre prefix", `<PRE> ▁<PRE> <fim-prefix> <fim_prefix> <|code_prefix|> <|fim_prefix|> <|prefix|> <｜fim▁begin｜>`, false},
		{"fim_suf suffix", `<SUF> ▁<SUF> <fim-suffix> <fim_suffix> <|code_suffix|> <|fim_suffix|> <|suffix|> <｜fim▁hole｜>`, false},
		{"fim_mid middle", `<MID> ▁<MID> <fim-middle> <fim_middle> <|code_middle|> <|fim_middle|> <|middle|> <｜fim▁end｜>`, false},
		{"fim_pad", `<PAD> [PAD] <fim-pad> <fim_pad> <|fim_pad|>`, true},
		{"fim_rep", `<REPO> <fim-repo> <reponame> <|fim_repo|> <|repo_name|>`, true},
		{"fim_sep", `<|file_sep|>`, true},
	}
)

const noToken = -1

// id reads the token that the key of that name gives, if it is in the vocabulary.
func (t *Tokenizer) id(p *params, name string, fallback int32) int32 {
	if id := optional(p, "tokenizer.ggml."+name+"_token_id", noToken, gguf.Value.Int); id >= 0 && id < len(t.pieces) {
		return int32(id)
	}
	return fallback
}

func (t *Tokenizer) has(piece string) bool {
	_, ok := t.ids[piece]
	return ok
}

// mark gives a piece another kind, if the vocabulary has it, and says whether it ends a text.
func (t *Tokenizer) mark(piece string, kind int32, ends bool) {
	if id, ok := t.ids[piece]; ok {
		t.kinds[id], t.ends[id] = kind, ends
	}
}

// readMarkers finds the tokens that begin and end a text, which are bos and eos unless the file names others.
func (t *Tokenizer) readMarkers(meta *gguf.Metadata, bos, eos int32) error {
	p := &params{meta: meta}
	t.addBOS = optional(p, "tokenizer.ggml.add_bos_token", t.addBOS, gguf.As[bool])
	t.addEOS = optional(p, "tokenizer.ggml.add_eos_token", false, gguf.As[bool])
	start := optional(p, "tokenizer.ggml.bos_token_id", int(bos), gguf.Value.Int)
	if t.addBOS && (start < 0 || start >= len(t.pieces)) {
		return fmt.Errorf("tokenizer.ggml.bos_token_id is outside the vocabulary of %d", len(t.pieces))
	}
	t.bos, t.eos = int32(start), t.id(p, "eos", eos)

	t.ends = map[int32]bool{}
	for _, marker := range infillMarkers {
		id := int32(noToken)
		for key := range strings.FieldsSeq(marker.keys) {
			id = t.id(p, key, id)
		}
		if pieces := strings.Fields(marker.pieces); id != noToken {
			t.ends[id] = t.ends[id] || marker.ends
		} else if i := slices.IndexFunc(pieces, t.has); i >= 0 {
			t.mark(pieces[i], kindControl, marker.ends)
		}
	}
	for _, piece := range endPieces {
		t.mark(piece, kindControl, true)
	}
	for _, piece := range visiblePieces {
		t.mark(piece, kindUserDefined, false)
	}
	for _, id := range []int32{t.eos, t.id(p, "eot", noToken), t.id(p, "eom", noToken)} {
		t.ends[id] = id != noToken
	}
	// Vocabularies with tokens for calling tools use these two within a reply.
	if (t.has("<|call|>") || t.has("<|calls|>")) && (t.has("<|return|>") || t.has("<|flush|>")) {
		t.mark("<|end|>", kindUserDefined, false)
	}
	if t.has("<|tool_response>") {
		t.mark("</s>", kindNormal, false)
	}
	return p.err
}

// A special is a piece that is matched whole, before the text around it is split.
type special struct {
	piece string
	// Whether it swallows the blanks on either side.
	trimsLeft, trimsRight bool
}

// findSpecials lists the special pieces, longest first. No key says which of
// them swallow blanks: llama.cpp goes by the model's name.
func (t *Tokenizer) findSpecials(meta *gguf.Metadata) {
	name, _ := gguf.Get[string](meta, "general.name") // it may have none
	name = strings.ToLower(name)
	phi3 := strings.Contains(name, "phi-3") || strings.Contains(name, "phi3")
	for id, piece := range t.pieces {
		if piece != "" && slices.Contains([]int32{kindUnknown, kindControl, kindUserDefined}, t.kinds[id]) {
			t.specials = append(t.specials, special{
				piece:      piece,
				trimsLeft:  !phi3 && piece == "[MASK]" && strings.Contains(name, "modern-bert"),
				trimsRight: phi3 && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, piece),
			})
		}
	}
	slices.SortStableFunc(t.specials, func(a, b special) int { return len(b.piece) - len(a.piece) })
}

// A fragment is a special piece, or the ordinary text between such pieces.
type fragment struct {
	text      string
	isSpecial bool
}

// cutSpecials appends the fragments of text. Where special pieces overlap, the one listed first wins.
func cutSpecials(fragments []fragment, text string, specials []special) []fragment {
	const blanks = " \t\n\v\f\r"
	for i, s := range specials {
		for {
			before, after, found := strings.Cut(text, s.piece)
			if !found {
				break
			}
			if s.trimsLeft {
				before = strings.TrimRight(before, blanks)
			}
			if text = after; s.trimsRight {
				text = strings.TrimLeft(after, blanks)
			}
			fragments = append(cutSpecials(fragments, before, specials[i+1:]), fragment{s.piece, true})
		}
	}
	if text == "" {
		return fragments
	}
	return append(fragments, fragment{text: text})
}
