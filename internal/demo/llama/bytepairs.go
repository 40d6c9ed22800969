package llama

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ggml/ggml/gguf"
)

// The patterns that cut text into words before pairs are joined. In one that
// ends with a captured run of blanks, the run leaves its last blank to the word
// that follows, which these vocabularies' own patterns say with a lookahead.
const (
	blanks      = `\s\v\x{85}\p{Z}`
	gpt2Words   = `'(?:s|t|re|ve|m|ll|d)| ?\pL+| ?\pN+| ?[^` + blanks + `\pL\pN]+|([` + blanks + `]+)`
	llama3Words = `'(?i:s|t|re|ve|m|ll|d)|[^\r\n\pL\pN]?\pL+|\pN{1,3}| ?[^` + blanks + `\pL\pN]+[\r\n]*|[` +
		blanks + `]*[\r\n]+|([` + blanks + `]+)`
)

// wordPatterns gives, by tokenizer.ggml.pre, the patterns to apply in turn.
var wordPatterns = map[string][]string{
	"default":   {`[\pP$+<=>^~|]+`, gpt2Words, `\pN+`, `[0-9]{3}`},
	"gpt-2":     {gpt2Words},
	"smollm":    {`\pN`, gpt2Words},
	"llama-bpe": {llama3Words},
}

// byteRunes gives the visible character that stands for each byte in a piece.
var byteRunes = func() (table [256]rune) {
	spare := rune(256)
	for b := range rune(256) {
		if table[b] = b; b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			table[b] = spare
			spare++
		}
	}
	return table
}()

// bytePairs joins the bytes of each word in the order of a list of merges.
type bytePairs struct {
	ids        map[string]int32
	ranks      map[string]int // by "left right"
	patterns   []*regexp.Regexp
	wholeWords bool // a word that is in the vocabulary is taken as it is
}

func newBytePairs(meta *gguf.Metadata, ids map[string]int32) (s scheme, addBOS bool, err error) {
	p := params{meta: meta}
	pre := optional(&p, "tokenizer.ggml.pre", "default", gguf.As[string])
	merges, err := gguf.GetArray[string](meta, "tokenizer.ggml.merges")
	if err = cmp.Or(p.err, err); err != nil {
		return nil, false, err
	}
	llama3 := slices.Contains([]string{"llama-bpe", "llama3", "llama-v3"}, pre)
	if llama3 {
		pre = "llama-bpe"
	}
	b := &bytePairs{ids: ids, ranks: make(map[string]int, len(merges)), wholeWords: llama3}
	for _, pattern := range wordPatterns[pre] {
		b.patterns = append(b.patterns, regexp.MustCompile(pattern))
	}
	if b.patterns == nil {
		return nil, false, fmt.Errorf("the pre-tokenizer %q is not supported", pre)
	}
	for rank, pair := range slices.Backward(merges) {
		b.ranks[pair] = rank
	}
	return b, llama3, nil
}

// cutWords appends the matches of pattern in text, and what lies between them.
func cutWords(words []string, text string, pattern *regexp.Regexp) []string {
	for text != "" {
		at := pattern.FindStringSubmatchIndex(text)
		if at == nil {
			return append(words, text)
		}
		start, end := at[0], at[1]
		if len(at) > 2 && at[2] >= 0 && end < len(text) {
			if _, last := utf8.DecodeLastRuneInString(text[:end]); end-last > start {
				end -= last
			}
		}
		if start > 0 {
			words = append(words, text[:start])
		}
		words, text = append(words, text[start:end]), text[end:]
	}
	return words
}

func (b *bytePairs) split(text string) (pieces []string) {
	words := []string{text}
	for _, pattern := range b.patterns {
		var finer []string
		for _, word := range words {
			finer = cutWords(finer, word, pattern)
		}
		words = finer
	}
	for _, word := range words {
		var visible strings.Builder
		for _, c := range []byte(word) {
			visible.WriteRune(byteRunes[c])
		}
		if _, ok := b.ids[visible.String()]; ok && b.wholeWords {
			pieces = append(pieces, visible.String())
		} else {
			pieces = append(pieces, merge(visible.String(), b.rank)...)
		}
	}
	return pieces
}

func (b *bytePairs) rank(left, right string) (float64, bool) {
	rank, ok := b.ranks[left+" "+right]
	return float64(rank), ok
}

func (b *bytePairs) text(piece string) string {
	var text []byte
	for _, r := range piece {
		if c := slices.Index(byteRunes[:], r); c >= 0 {
			text = append(text, byte(c))
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
	return string(text)
}
