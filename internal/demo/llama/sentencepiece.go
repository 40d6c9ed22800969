package llama

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ggml/ggml/gguf"
)

// spaceMark stands for a space in a SentencePiece vocabulary.
const spaceMark = "▁"

// sentencePiece joins characters into the pieces with the best scores, and
// spells what is left in bytes.
type sentencePiece struct {
	ids      map[string]int32
	scores   []float32
	addSpace bool
}

func newSentencePiece(meta *gguf.Metadata, ids map[string]int32, n int) (scheme, error) {
	p := params{meta: meta}
	addSpace := optional(&p, "tokenizer.ggml.add_space_prefix", true, gguf.As[bool])
	scores, err := perToken[float32](meta, "tokenizer.ggml.scores", n, 0)
	return &sentencePiece{ids, scores, addSpace}, cmp.Or(err, p.err)
}

func (s *sentencePiece) split(text string) (pieces []string) {
	if s.addSpace {
		text = " " + text
	}
	for _, symbol := range merge(strings.ReplaceAll(text, " ", spaceMark), s.rank) {
		if _, ok := s.ids[symbol]; ok {
			pieces = append(pieces, symbol)
			continue
		}
		for _, b := range []byte(symbol) {
			piece := fmt.Sprintf("<0x%02X>", b)
			if _, ok := s.ids[piece]; !ok {
				piece = string([]byte{b})
			}
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

func (s *sentencePiece) rank(left, right string) (float64, bool) {
	id, ok := s.ids[left+right]
	if !ok {
		return 0, false
	}
	return -float64(s.scores[id]), true
}

func (s *sentencePiece) text(piece string) string { return strings.ReplaceAll(piece, spaceMark, " ") }
