package conformance

import (
	"cmp"
	"fmt"

	"github.com/ggml/ggml"
)

// sparseCase is an op y on a CSR matrix, with the gradients of sum(y * grad_y).
type sparseCase struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	A    struct {
		Shape  [2]int    `json:"shape"`
		RowPtr []int     `json:"row_ptr"`
		ColIdx []int     `json:"col_idx"`
		Values []float32 `json:"values"`
	} `json:"a"`
	Scale      float32   `json:"scale"`
	X          *rowMajor `json:"x"`
	GradY      rowMajor  `json:"grad_y"`
	Y          rowMajor  `json:"y"`
	Loss       float32   `json:"loss"`
	GradValues []float32 `json:"grad_values"`
	GradX      rowMajor  `json:"grad_x"`
}

// build returns y, the loss, and the parameters: the matrix's values, and x if the op has one.
func (sc *sparseCase) build(c *ggml.Context) (y, loss *ggml.Tensor, params []*ggml.Tensor, err error) {
	a, err := c.NewCSR(sc.A.Shape[0], sc.A.Shape[1], sc.A.RowPtr, sc.A.ColIdx, sc.A.Values)
	if err != nil {
		return nil, nil, nil, err
	}
	var x *ggml.Tensor
	if params = append(params, a.Values()); sc.X != nil {
		x = sc.X.in(c)
		params = append(params, x)
	}
	for _, p := range params {
		err = cmp.Or(err, p.SetParam())
	}
	switch sc.Op {
	case "spmm":
		y = c.SpMM(a, x)
	case "scale_transpose_spmm":
		y = c.SpMM(a.Scale(sc.Scale).Transpose(), x)
	case "to_dense":
		y = a.ToDense()
	default:
		err = fmt.Errorf("unknown op %q", sc.Op)
	}
	return y, c.Sum(c.Mul(y, sc.GradY.in(c))), params, err
}

func (sc *sparseCase) match(y, loss *ggml.Tensor, grads []*ggml.Tensor) error {
	err := cmp.Or(matchFloats("y", y, sc.Y.Data...), matchFloats("loss", loss, sc.Loss), matchFloats("grad_values", grads[0], sc.GradValues...))
	if sc.X != nil {
		err = cmp.Or(err, matchFloats("grad_x", grads[1], sc.GradX.Data...))
	}
	return err
}

func (sc *sparseCase) checkDynamic(backend *ggml.Backend) error {
	c, err := ggml.Init(0, ggml.Dynamic(backend))
	if err != nil {
		return err
	}
	defer c.Free()
	y, loss, params, err := sc.build(c)
	if err == nil {
		_, err = loss.Backward()
	}
	if err != nil {
		return err
	}
	grads := make([]*ggml.Tensor, len(params))
	for i, p := range params {
		grads[i] = p.Grad()
	}
	return sc.match(y, loss, grads)
}

func (sc *sparseCase) checkStatic(backend *ggml.Backend) error {
	const bytesPerValue = 128 // room for every intermediate result
	c, err := ggml.Init(1<<20 + bytesPerValue*(len(sc.A.Values)+len(sc.Y.Data)+len(sc.GradX.Data)+sc.A.Shape[0]+sc.A.Shape[1]))
	if err != nil {
		return err
	}
	defer c.Free()
	y, loss, params, err := sc.build(c)
	if err != nil {
		return err
	}
	grads, err := c.Grad(loss, params...)
	if err != nil {
		return err
	}
	g, err := c.BuildForwardExpand(append([]*ggml.Tensor{y, loss}, grads...)...)
	if err != nil {
		return err
	}
	return cmp.Or(backend.GraphCompute(g), sc.match(y, loss, grads))
}
