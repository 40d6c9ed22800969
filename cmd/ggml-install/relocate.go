package main

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
)

// shippedSearchPath is where a shipped program looks for its libraries.
const shippedSearchPath = "$ORIGIN/lib"

// relocated returns the bytes of a program, with shippedSearchPath written over its own search path.
// That becomes a DT_RPATH, which unlike a DT_RUNPATH also serves the libraries that it loads.
func relocated(program string) ([]byte, error) {
	image, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil || file.Class != elf.ELFCLASS64 {
		return nil, fmt.Errorf("%s is not a 64-bit Linux program: give the file that go build wrote", program)
	}
	entries, names := contents(image, file.Section(".dynamic")), contents(image, file.Section(".dynstr"))
	if entries == nil || names == nil {
		return nil, fmt.Errorf("%s does not link ggml", program)
	}

	const entrySize = 16 // a tag and a value
	moved := false
	for ; len(entries) >= entrySize; entries = entries[entrySize:] {
		tag, at := elf.DynTag(file.ByteOrder.Uint64(entries)), file.ByteOrder.Uint64(entries[8:])
		if tag != elf.DT_RUNPATH && tag != elf.DT_RPATH || at >= uint64(len(names)) {
			continue
		}
		if path := names[at:]; bytes.IndexByte(path, 0) >= len(shippedSearchPath) {
			copy(path, shippedSearchPath+"\x00")
			file.ByteOrder.PutUint64(entries, uint64(elf.DT_RPATH))
			moved = true
		}
	}
	if !moved {
		return nil, fmt.Errorf("%s has no library search path to rewrite: if it uses ggml, build it with -ldflags '-r %s'", program, shippedSearchPath)
	}
	return image, nil
}

// contents returns the part of image that a section is, or nil.
func contents(image []byte, section *elf.Section) []byte {
	if size := uint64(len(image)); section == nil || section.Offset > size || section.FileSize > size-section.Offset {
		return nil
	}
	return image[section.Offset:][:section.FileSize]
}
