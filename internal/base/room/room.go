// Package room says whether the process can have more memory. Go ends the
// process when an allocation fails, and Linux kills one that outgrows its
// cgroup, so every allocation whose size comes from an argument or a file asks here first.
package room

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// Make returns a slice with as many elements as the product of the counts, or ErrNoMemory.
func Make[E any](counts ...int) ([]E, error) {
	var e E
	n := product(counts)
	if err := Check(n, max(1, int(unsafe.Sizeof(e)))); err != nil {
		return nil, err
	}
	return make([]E, n), nil
}

// Check returns ErrNoMemory unless the Go heap can grow by the product of the factors, in bytes.
// The product may overflow. A negative factor is ErrShape.
func Check(factors ...int) error { return check(product(factors), true) }

// CheckMapped is Check for size bytes that C maps and that are about to be written.
func CheckMapped(size int) error { return check(size, false) }

// CheckReserved returns ErrNoMemory unless C can map size bytes, of which it will write few.
func CheckReserved(size int) error {
	if size >= askEvery && !canMap(size+headroom) {
		return errAddressSpace(size)
	}
	return nil
}

func errAddressSpace(size int) error {
	return fault.New(fault.ErrNoMemory, "this needs %s, which is more address space than the process may take", amount(size))
}

// product returns -1 if a factor is negative, and math.MaxInt if it overflows.
func product(factors []int) int {
	p := 1
	for _, f := range factors {
		switch {
		case f < 0:
			return -1
		case f > 0 && p > math.MaxInt/f:
			p = math.MaxInt
		default:
			p *= f
		}
	}
	return p
}

const (
	// Asking the system takes some microseconds, so it is asked once for this many bytes.
	askEvery = 32 << 20
	// The Go heap takes address space in aligned arenas of 64 MiB, and must not run out before the next question.
	headroom = 64<<20 + askEvery
	mostEver = 1 << 47
)

var unasked atomic.Int64

func check(size int, onHeap bool) error {
	switch {
	case size < 0:
		return fault.New(fault.ErrShape, "a size is negative")
	case size >= mostEver:
		return fault.New(fault.ErrNoMemory, "this needs more memory than a machine can address")
	case size < askEvery && unasked.Add(int64(size)) < askEvery:
		return nil
	}
	unasked.Store(0)
	err := ask(size, onHeap, 0)
	if err != nil && size <= heapBytes("objects", "unused", "free", "released")+residentLeft(system).bytes {
		debug.FreeOSMemory() // garbage may be what is in the way
		err = ask(size, onHeap, heapBytes("free", "released"))
	}
	return err
}

var (
	system      = os.DirFS("/")
	lastReading reading
)

// reading is what residentLeft last said. That reads several files, so it is not asked again while plenty is left.
type reading struct {
	mu    sync.Mutex
	left  allowance
	at    time.Time
	taken int // bytes asked for since
}

// after counts size more bytes, and returns what is left.
func (r *reading) after(size int) allowance {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken += size; r.taken > r.left.bytes/8 || time.Since(r.at) > time.Second {
		r.left, r.at, r.taken = residentLeft(system), time.Now(), size
	}
	return r.left
}

// ask is told how much address space the Go heap has and does not use.
func ask(size int, onHeap bool, idle int) error {
	if left := lastReading.after(max(size, askEvery)); size > left.bytes {
		return fault.New(fault.ErrNoMemory, "this needs %s, and %s has %s left", amount(size), left.of, amount(left.bytes))
	}
	// The idle space may be in pieces, so only half of it counts.
	if onHeap && max(size, askEvery) > idle/2 && !canMap(size+size/256+headroom) {
		return errAddressSpace(size)
	}
	return nil
}

// heapBytes adds up classes of the Go heap's memory.
func heapBytes(classes ...string) (total int) {
	for _, class := range classes {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/" + class + ":bytes"}}
		metrics.Read(sample)
		total += int(sample[0].Value.Uint64()) //nolint:gosec // a size in memory
	}
	return total
}

func amount(bytes int) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d bytes", bytes)
}
