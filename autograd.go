package ggml

func (c *Context) gradients(*node, func(*node) bool) (map[*node]*Tensor, error) {
	return nil, ErrNoGradient
}
