package ggml

// The views and copies that are shorter forms of a primitive operation.

// Reshape1D returns a view of the contiguous tensor a as a vector. It is ggmlR's ggml_reshape_1d.
func (c *Context) Reshape1D(a *Tensor, ne0 int) *Tensor { return c.Reshape4D(a, ne0, 1, 1, 1) }

// Reshape2D returns a view of the contiguous tensor a as ne1 rows of ne0. It is ggmlR's ggml_reshape_2d.
func (c *Context) Reshape2D(a *Tensor, ne0, ne1 int) *Tensor { return c.Reshape4D(a, ne0, ne1, 1, 1) }

// Reshape3D is [Context.Reshape4D] with three dimensions. It is ggmlR's ggml_reshape_3d.
func (c *Context) Reshape3D(a *Tensor, ne0, ne1, ne2 int) *Tensor {
	return c.Reshape4D(a, ne0, ne1, ne2, 1)
}

// View1D returns a view of ne0 adjacent elements that begin offset bytes into a.
// It is ggmlR's ggml_view_1d.
func (c *Context) View1D(a *Tensor, ne0, offset int) *Tensor {
	rowSize := 0
	if a.Err() == nil {
		rowSize = a.desc.Type.RowSize(ne0)
	}
	return c.View2D(a, ne0, 1, rowSize, offset)
}

// View2D returns a view of ne1 rows of ne0 elements. The first begins offset
// bytes into a, and each next one nb1 bytes on. It is ggmlR's ggml_view_2d.
func (c *Context) View2D(a *Tensor, ne0, ne1, nb1, offset int) *Tensor {
	return c.View3D(a, ne0, ne1, 1, nb1, nb1*ne1, offset)
}

// View3D is [Context.View4D] with three dimensions. It is ggmlR's ggml_view_3d.
func (c *Context) View3D(a *Tensor, ne0, ne1, ne2, nb1, nb2, offset int) *Tensor {
	return c.View4D(a, ne0, ne1, ne2, 1, nb1, nb2, nb2*ne2, offset)
}

// Cont2D returns a contiguous copy of a as ne1 rows of ne0. ggmlR has no such function.
func (c *Context) Cont2D(a *Tensor, ne0, ne1 int) *Tensor { return c.Cont4D(a, ne0, ne1, 1, 1) }

// Set1D returns a copy of a with b written over it from offset bytes on. Each
// row of b goes to a row of a. It is ggmlR's ggml_set_1d.
func (c *Context) Set1D(a, b *Tensor, offset int) *Tensor {
	return c.Set2D(a, b, stridesOf(a)[1], offset)
}

// Set2D is [Context.Set1D] with the rows of b put nb1 bytes apart. It is ggmlR's ggml_set_2d.
func (c *Context) Set2D(a, b *Tensor, nb1, offset int) *Tensor {
	nb := stridesOf(a)
	return c.Set(a, b, nb1, nb[2], nb[3], offset)
}

// stridesOf returns zeros for a tensor that has failed, as the operation that is given it will too.
func stridesOf(t *Tensor) [4]int {
	if t.Err() != nil {
		return [4]int{}
	}
	return t.desc.Nb
}
