package ggml

// HoldAsReader locks c as a running graph that reads its tensors does.
func HoldAsReader(c *Context) (release func()) {
	c.mu.RLock()
	return c.mu.RUnlock
}

// ResidentBytes returns the size of the values of a dynamic context that have borrowed device memory.
func ResidentBytes(c *Context) (size int) {
	for _, n := range c.dyn.resident {
		size += n.desc.NBytes()
	}
	return size
}
