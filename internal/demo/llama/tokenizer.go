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
	pieces   []string
	kinds    []int32
	ids      map[string]int32
	specials []special
	scheme   scheme

	bos, eos       int32
	addBOS, addEOS bool
	ends           map[int32]bool // which tokens end a text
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
	if t.kinds, err = perToken[int32](meta, "tokenizer.ggml.token_type", len(pieces), kindNormal); err != nil {
		return nil, err
	}
	for id, piece := range pieces {
		t.ids[piece] = int32(id)
	}
	var bos, eos int32 // what llama.cpp assumes of a file that does not say
	switch model {
	case "llama":
		t.addBOS, bos, eos = true, 1, 2
		t.scheme, err = newSentencePiece(meta, t.ids, len(pieces))
	case "gpt2":
		bos, eos = 11, 11
		t.scheme, t.addBOS, err = newBytePairs(meta, t.ids)
	default:
		err = fmt.Errorf("the tokenizer is %q; only \"llama\" and \"gpt2\" are supported", model)
	}
	if err = cmp.Or(err, t.readMarkers(meta, bos, eos)); err != nil {
		return nil, err
	}
	t.findSpecials(meta)
	return t, nil
}

// perToken reads an array with one element for each token, or makes one of fallbacks.
func perToken[T gguf.Scalar](meta *gguf.Metadata, key string, n int, fallback T) ([]T, error) {
	values, err := gguf.GetArray[T](meta, key)
	switch {
	case errors.Is(err, gguf.ErrNotFound):
		return slices.Repeat([]T{fallback}, n), nil
	case err == nil && len(values) != n:
		return nil, fmt.Errorf("%s has %d elements for %d tokens", key, len(values), n)
	}
	return values, err
}

// Encode returns the tokens of a prompt, with the start and end tokens that the
// model asks for. The names of special tokens, such as "</s>", stand for those tokens.
func (t *Tokenizer) Encode(text string) ([]int32, error) {
	var ids []int32
	if t.addBOS {
		ids = append(ids, t.bos)
	}
	for _, f := range cutSpecials(nil, text, t.specials) {
		pieces := []string{f.text}
		if !f.isSpecial {
			pieces = t.scheme.split(f.text)
		}
		for _, piece := range pieces {
			id, ok := t.ids[piece]
			if !ok {
				return nil, fmt.Errorf("the vocabulary has no token for %q", piece)
			}
			ids = append(ids, id)
		}
	}
	if t.addEOS {
		ids = append(ids, t.eos)
	}
	return ids, nil
}

// Decode returns the text of the tokens. One token may be only part of a
// character. Control and unused tokens, and ids outside the vocabulary, have no text.
func (t *Tokenizer) Decode(ids ...int32) string {
	var text strings.Builder
	for _, id := range ids {
		if id < 0 || int(id) >= len(t.pieces) {
			continue
		}
		switch piece := t.pieces[id]; t.kinds[id] {
		case kindUserDefined:
			text.WriteString(piece)
		case kindByte: // as in "<0x0A>"
			if b, err := strconv.ParseUint(strings.Trim(piece, "<>"), 0, 8); err == nil {
				text.WriteByte(byte(b))
			}
		case kindNormal:
			text.WriteString(t.scheme.text(piece))
		}
	}
	return text.String()
}

// Ends reports whether a token ends the text.
func (t *Tokenizer) Ends(id int32) bool { return t.ends[id] }
