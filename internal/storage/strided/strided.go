// Package strided moves tensor elements between a strided layout and logical order.
package strided

import (
	"iter"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

// Run is a stretch of bytes that is adjacent both in logical order and in memory.
type Run struct {
	At     int // offset in memory
	Packed int // offset from the start of the range asked for
	Len    int
}

// Runs yields the stretches that hold bytes [offset, offset+n) of d in logical order.
func Runs(d *capi.Desc, offset, n int) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		size, perRow := d.Type.RowSize(d.Ne[0]), 1
		if !d.ContiguousRows() {
			size, perRow = d.Type.Size(), d.Ne[0]/d.Type.BlockLen()
		}
		for done := 0; done < n; {
			unit, within := (offset+done)/size, (offset+done)%size
			row := unit / perRow
			plane := row / d.Ne[1]
			at := row%d.Ne[1]*d.Nb[1] + plane%d.Ne[2]*d.Nb[2] + plane/d.Ne[2]*d.Nb[3]
			for i := unit % perRow; i < perRow && done < n; i++ {
				length := min(size-within, n-done)
				if !yield(Run{at + i*d.Nb[0] + within, done, length}) {
					return
				}
				done, within = done+length, 0
			}
		}
	}
}

// Gather fills dst from the elements of d in mem, starting offset bytes into logical order.
func Gather(dst, mem []byte, d *capi.Desc, offset int) {
	if d.Contiguous() {
		copy(dst, mem[offset:])
		return
	}
	for r := range Runs(d, offset, len(dst)) {
		copy(dst[r.Packed:r.Packed+r.Len], mem[r.At:])
	}
}

// Scatter is the inverse of Gather.
func Scatter(mem, src []byte, d *capi.Desc, offset int) {
	if d.Contiguous() {
		copy(mem[offset:], src)
		return
	}
	for r := range Runs(d, offset, len(src)) {
		copy(mem[r.At:], src[r.Packed:r.Packed+r.Len])
	}
}

// Read is Gather from the memory of any device.
func Read(dst []byte, mem capi.Mem, d *capi.Desc, offset int) error {
	if d.Contiguous() {
		return mem.Add(offset).Read(dst)
	}
	extent, err := fetch(mem, d)
	if err == nil {
		Gather(dst, extent, d, offset)
	}
	return err
}

// Write is Scatter to the memory of any device.
func Write(mem capi.Mem, src []byte, d *capi.Desc, offset int) error {
	if d.Contiguous() {
		return mem.Add(offset).Write(src)
	}
	extent, err := fetch(mem, d)
	if err != nil {
		return err
	}
	Scatter(extent, src, d, offset)
	if mem.Host {
		return nil
	}
	return mem.Write(extent)
}

// fetch returns d's whole extent: the memory itself on the host, and otherwise a copy.
func fetch(mem capi.Mem, d *capi.Desc) ([]byte, error) {
	if mem.Host {
		return mem.Bytes(d.NBytes()), nil
	}
	extent, err := room.Make[byte](d.NBytes())
	if err != nil {
		return nil, err
	}
	return extent, mem.Read(extent)
}
