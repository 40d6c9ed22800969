package llama

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/gguf"
)

// The values of tokenizer.ggml.token_type.
const (
	kindNormal      = 1
	kindUnknown     = 2
	kindControl     = 3
	kindUserDefined = 4
	kindByte        = 6
)

// A Tokenizer turns text into a model's tokens and back.
type Tokenizer struct {
	pieces  []string
	kinds   []int32
	ids     map[string]int32
	special []string // pieces that are matched whole, longest first
	scheme  scheme

	bos    int32
	addBOS bool
	ends   []int32 // tokens that end a text
}

// A scheme handles the ordinary text between special tokens.
type scheme interface {
	// split cuts text into pieces of the vocabulary.
	split(text string) []string
	// text returns what an ordinary piece stands for.
	text(piece string) string
}

// NewTokenizer reads the vocabulary from a file's metadata. It knows
// SentencePiece ("llama") and byte-level BPE ("gpt2").
func NewTokenizer(meta *gguf.Metadata) (*Tokenizer, error) {
	model, err1 := gguf.Get[string](meta, "tokenizer.ggml.model")
	pieces, err2 := gguf.GetArray[string](meta, "tokenizer.ggml.tokens")
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	t := &Tokenizer{pieces: pieces, ids: make(map[string]int32, len(pieces))}
	var err error
	if t.kinds, err = perToken[int32](meta, "tokenizer.ggml.token_type", len(pieces)); err != nil {
		return nil, err
	}
	for id, piece := range pieces {
		t.ids[piece] = int32(id)
	}
	switch model {
	case "llama":
		t.addBOS = true
		t.scheme, err = newSentencePiece(meta, t.ids, len(pieces))
	case "gpt2":
		t.scheme, t.addBOS, err = newBytePairs(meta, t.ids)
	default:
		err = fmt.Errorf("the tokenizer is %q; only \"llama\" and \"gpt2\" are supported", model)
	}
	if err = cmp.Or(err, t.readMarkers(meta)); err != nil {
		return nil, err
	}
	for id, piece := range pieces {
		if t.Ends(int32(id)) {
			t.kinds[id] = kindControl // older files call it ordinary
		}
		if piece != "" && slices.Contains([]int32{kindUnknown, kindControl, kindUserDefined}, t.kinds[id]) {
			t.special = append(t.special, piece)
		}
	}
	slices.SortStableFunc(t.special, func(a, b string) int { return len(b) - len(a) })
	return t, nil
}

// readMarkers finds the tokens that begin and end a text.
func (t *Tokenizer) readMarkers(meta *gguf.Metadata) error {
	p := params{meta: meta}
	t.addBOS = optional(&p, "tokenizer.ggml.add_bos_token", t.addBOS, gguf.As[bool])
	bos := optional(&p, "tokenizer.ggml.bos_token_id", slices.Index(t.pieces, "<s>"), gguf.Value.Int)
	if t.addBOS && (bos < 0 || bos >= len(t.pieces)) {
		return fmt.Errorf("tokenizer.ggml.bos_token_id is missing or outside the vocabulary of %d", len(t.pieces))
	}
	t.bos = int32(bos)
	for _, key := range []string{"eos", "eot", "eom"} {
		t.ends = append(t.ends, int32(optional(&p, "tokenizer.ggml."+key+"_token_id", -1, gguf.Value.Int)))
	}
	return p.err
}

// perToken reads an array with one element for each token, or zeros if there is none.
func perToken[T gguf.Scalar](meta *gguf.Metadata, key string, n int) ([]T, error) {
	values, err := gguf.GetArray[T](meta, key)
	switch {
	case errors.Is(err, gguf.ErrNotFound):
		return make([]T, n), nil
	case err == nil && len(values) != n:
		return nil, fmt.Errorf("%s has %d elements for %d tokens", key, len(values), n)
	}
	return values, err
}

// Encode returns the tokens of a prompt, after the model's start token if it
// has one. The names of special tokens, such as "</s>", stand for those tokens.
func (t *Tokenizer) Encode(text string) ([]int32, error) {
	var ids []int32
	if t.addBOS {
		ids = append(ids, t.bos)
	}
	for text != "" {
		plain, special, rest := t.cutSpecial(text)
		var pieces []string
		if plain != "" {
			pieces = t.scheme.split(plain)
		}
		if special != "" {
			pieces = append(pieces, special)
		}
		for _, piece := range pieces {
			id, ok := t.ids[piece]
			if !ok {
				return nil, fmt.Errorf("the vocabulary has no token for %q", piece)
			}
			ids = append(ids, id)
		}
		text = rest
	}
	return ids, nil
}

// cutSpecial cuts text around its first special token, if any.
func (t *Tokenizer) cutSpecial(text string) (before, special, after string) {
	for at := range len(text) {
		for _, piece := range t.special {
			if strings.HasPrefix(text[at:], piece) {
				return text[:at], piece, text[at+len(piece):]
			}
		}
	}
	return text, "", ""
}

// Decode returns the text of the tokens. One token may be only part of a
// character. Control tokens, and ids outside the vocabulary, have no text.
func (t *Tokenizer) Decode(ids ...int32) string {
	var text strings.Builder
	for _, id := range ids {
		if id < 0 || int(id) >= len(t.pieces) {
			continue
		}
		switch piece := t.pieces[id]; t.kinds[id] {
		case kindControl, kindUnknown:
		case kindUserDefined:
			text.WriteString(piece)
		case kindByte: // as in "<0x0A>"
			if b, err := strconv.ParseUint(strings.Trim(piece, "<>"), 0, 8); err == nil {
				text.WriteByte(byte(b))
			}
		default:
			text.WriteString(t.scheme.text(piece))
		}
	}
	return text.String()
}

// Ends reports whether a token ends the text.
func (t *Tokenizer) Ends(id int32) bool { return slices.Contains(t.ends, id) }
