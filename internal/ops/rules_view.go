package ops

import "github.com/ggml/ggml/internal/capi"

// Views are made here and not by ggml's builders, which check neither a view's
// strided extent nor its alignment, and cut a permuted stride to 32 bits.

func checkReshape(c *Call) error {
	a := c.In[0]
	to, err := capi.NewDesc(a.Type, c.shape())
	switch {
	case err != nil:
		return err
	case to.Len() != a.Len():
		return shapeError("%d elements cannot take the shape %s, which has %d", a.Len(), capi.Dims(to.Ne), to.Len())
	case !a.Contiguous() && a.Len() > 0:
		return needsCont("a", a, packed)
	default:
		return nil
	}
}

func reshape(c *Call, r *capi.Node) {
	r.Desc = (&capi.Desc{Type: c.In[0].Type, Ne: c.shape()}).Packed()
}

func checkView(c *Call) error {
	a := c.In[0]
	_, err := capi.NewDesc(a.Type, c.shape())
	if err = first(err, c.wholeElements(4, a.Type)); err != nil {
		return err
	}
	var r capi.Node
	view(c, &r)
	d, size := &r.Desc, a.NBytes()
	if r.Offset+d.PackedSize() > size || d.Len() > 0 && !within(d, r.Offset, size) {
		return shapeError("a view of %s, with strides %v at offset %d, does not fit the %d bytes of a", capi.Dims(d.Ne), d.Nb, r.Offset, size)
	}
	return nil
}

func view(c *Call, r *capi.Node) {
	t := c.In[0].Type
	r.Offset = c.Ints[7]
	r.Desc = capi.Desc{Type: t, Ne: c.shape(), Nb: [4]int{t.Size(), c.Ints[4], c.Ints[5], c.Ints[6]}}
	r.Desc.Params[0], r.Desc.Params[1] = int32(r.Offset), int32(r.Offset>>32) //nolint:gosec // the halves of a size_t
}

func viewAll(c *Call, r *capi.Node) {
	a := c.In[0]
	r.Desc = capi.Desc{Type: a.Type, Ne: a.Ne, Nb: a.Nb}
}

func checkPermute(c *Call) error {
	seen := 0
	for _, axis := range c.shape() {
		if axis >= 0 && axis < 4 {
			seen |= 1 << axis
		}
	}
	if seen != 0b1111 {
		return shapeError("the axes %v must be 0, 1, 2 and 3 in some order", c.shape())
	}
	if t := c.In[0].Type; t.Quantized() && c.Ints[0] != 0 {
		return typeError("the blocks of %s cannot leave dimension 0; Cast to f32 first", t)
	}
	return nil
}

func permute(c *Call, r *capi.Node) {
	a := c.In[0]
	r.Desc.Type = a.Type
	for i, axis := range c.shape() {
		r.Desc.Ne[axis], r.Desc.Nb[axis], r.Desc.Params[i] = a.Ne[i], a.Nb[i], int32(axis) //nolint:gosec // 0 to 3
	}
}

func transpose(c *Call, r *capi.Node) {
	viewAll(c, r)
	d := &r.Desc
	d.Ne[0], d.Ne[1], d.Nb[0], d.Nb[1] = d.Ne[1], d.Ne[0], d.Nb[1], d.Nb[0]
}
