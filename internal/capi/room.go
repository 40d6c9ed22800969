package capi

// CheckHostRoom reports whether a Go slice of size bytes is worth trying for,
// since a failure to allocate one ends the process.
func CheckHostRoom(size int) error {
	if size < 1<<30 {
		return nil
	}
	mem, err := HostBufferType().Alloc(size)
	if err == nil {
		mem.Buffer.Free()
	}
	return err
}
