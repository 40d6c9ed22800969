package capi

/*
#include "../abi/chain.h"
*/
import "C"

import "unsafe"

// What marks a Step as fused, as chain.h describes.
const (
	FlagChain     = C.GG_FLAG_CHAIN
	FlagEpilogue  = C.GG_FLAG_EPILOGUE
	FirstLinkWord = C.GG_FIRST_LINK_WORD
)

// MaxLinks is the most links in a chain.
const MaxLinks = C.GG_MAX_LINKS

// Place is where a Link finds an operand. The numbers from 0 are its step's sources.
type Place int8

// The places that are no source.
const (
	Nowhere   Place = C.GG_NOWHERE
	OwnResult Place = C.GG_OWN_RESULT
	FirstLink Place = C.GG_FIRST_LINK
)

// Link is one elementwise op of a chain.
type Link struct {
	Ne     [4]int
	Op     int32
	Params [2]int32
	In     [2]Place
	IsLast bool
}

var _ [unsafe.Sizeof(Link{})]byte = [C.sizeof_struct_gg_link]byte{}

// NewLink returns a link for the op of d, which has no operands yet.
func NewLink(d *Desc) Link {
	return Link{Ne: d.Ne, Op: d.Op, Params: [2]int32(d.Params[:2]), In: [2]Place{Nowhere, Nowhere}}
}
