package ops

import (
	"strings"

	"github.com/ggml/ggml/internal/capi"
)

// typeSet has one bit for each tensor type, by its GGUF number.
type typeSet uint64

const (
	f32  typeSet = 1 << capi.F32
	f16  typeSet = 1 << capi.F16
	i16  typeSet = 1 << capi.I16
	i32  typeSet = 1 << capi.I32
	q8_0 typeSet = 1 << 8

	floats = f32 | f16 | 1<<capi.BF16
	plain  = floats | 1<<capi.F64 | 1<<capi.I8 | i16 | i32 | 1<<capi.I64
	all    = ^typeSet(0)

	// encodable is the block formats that a graph can quantize to.
	encodable typeSet = 1<<2 | 1<<3 | 1<<6 | 1<<7 | q8_0 | // Q4_0, Q4_1, Q5_0, Q5_1
		1<<10 | 1<<11 | 1<<12 | 1<<13 | 1<<14 | // Q2_K to Q6_K
		1<<20 | 1<<23 | 1<<34 | 1<<35 | // IQ4_NL, IQ4_XS, TQ1_0, TQ2_0
		1<<39 | 1<<40 | 1<<41 | 1<<42 // MXFP4, NVFP4, Q1_0, Q2_0

	// decodable adds the IQ1, IQ2 and IQ3 formats. It leaves out Q8_1 and Q8_K,
	// which exist only inside ggml's products.
	decodable = encodable | 1<<16 | 1<<17 | 1<<18 | 1<<19 | 1<<21 | 1<<22 | 1<<29
)

func (s typeSet) has(t capi.Type) bool { return s>>uint(t)&1 != 0 }

// String lists the types, as in "f32, f16 or a block format".
func (s typeSet) String() string {
	var names []string
	formats := ""
	switch {
	case s&decodable == decodable:
		s, formats = s&plain, "a block format other than q8_1 and q8_K"
	case s&encodable == encodable:
		s, formats = s&plain, "a block format that Cast can produce"
	}
	for t := range capi.Type(64) {
		if s.has(t) && t.Valid() {
			names = append(names, t.String())
		}
	}
	if formats != "" {
		names = append(names, formats)
	}
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}
