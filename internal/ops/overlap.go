package ops

import "github.com/ggml/ggml/internal/capi"

// OverlapsItself reports whether two elements of d may share an address, which
// rules d out as the region that Set or Acc writes.
func OverlapsItself(d *capi.Desc) bool { return overlapsItself(d) }
