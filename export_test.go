package ggml

// HoldAsReader locks c as a running graph that reads its tensors does.
func HoldAsReader(c *Context) (release func()) {
	c.mu.RLock()
	return c.mu.RUnlock
}
