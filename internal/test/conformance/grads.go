package conformance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ggml/ggml"
)

func init() { registerSuite("grads", checkGrads) }

// gradTolerance allows for float32 against references in float64.
const gradTolerance = 1e-5

// gradFile is a file of grads/: a training run, or cases of sparse products.
type gradFile struct {
	mlpReference
	Cases []sparseCase `json:"cases"`
}

func checkGrads(run *runner, dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			run.check("grads/"+entry.Name(), func() error { return checkGradFile(run.Config, filepath.Join(dir, entry.Name())) })
		}
	}
	return err
}

func checkGradFile(cfg Config, path string) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	var file gradFile
	if err := json.Unmarshal(text, &file); err != nil {
		return err
	}
	if len(file.Cases) == 0 && len(file.Runs) == 0 {
		return fmt.Errorf("the file has neither %q nor %q", "cases", "runs")
	}
	backend, err := cfg.newCPU()
	if err != nil {
		return err
	}
	defer backend.Free()
	for _, training := range file.Runs {
		if err := file.check(backend, training); err != nil {
			return fmt.Errorf("%s: %w", training.Optimizer, err)
		}
	}
	for _, sc := range file.Cases {
		if err := cmp.Or(sc.checkDynamic(backend), sc.checkStatic(backend)); err != nil {
			return fmt.Errorf("%s: %w", sc.Name, err)
		}
	}
	return nil
}

// rowMajor is a tensor as PyTorch lists it.
type rowMajor struct {
	Shape []int     `json:"shape"`
	Data  []float32 `json:"data"`
}

// in returns the same bytes as a tensor of c, whose dimensions are the reverse.
func (m rowMajor) in(c *ggml.Context) *ggml.Tensor {
	ne := slices.Clone(m.Shape)
	slices.Reverse(ne)
	t := c.NewTensor(ggml.TypeF32, len(ne), ne)
	if err := t.SetF32(m.Data); err != nil {
		return c.Fail(err)
	}
	return t
}

func matchFloats(what string, t *ggml.Tensor, want ...float32) error {
	got, err := t.GetF32()
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if len(got) != len(want) {
		return fmt.Errorf("%s: got %d elements, want %d", what, len(got), len(want))
	}
	for i := range got {
		if !near(float64(got[i]), float64(want[i]), gradTolerance) {
			return fmt.Errorf("%s: element %d is %g, want %g", what, i, got[i], want[i])
		}
	}
	return nil
}

// mlpReference is the training of relu(x w1 + b1) w2 + b2 under cross-entropy.
type mlpReference struct {
	X            rowMajor            `json:"x"`
	Labels       []int               `json:"labels"`
	Initial      map[string]rowMajor `json:"initial"`
	InitialGrads map[string]rowMajor `json:"initial_grads"`
	Runs         []mlpRun            `json:"runs"`
}

type mlpRun struct {
	Optimizer string              `json:"optimizer"`
	LR        float64             `json:"lr"`
	Betas     [2]float64          `json:"betas"`
	Eps       float64             `json:"eps"`
	Momentum  float64             `json:"momentum"`
	Losses    []float32           `json:"loss_before_step"`
	FinalLoss float32             `json:"final_loss"`
	Final     map[string]rowMajor `json:"final"`
}

func (r mlpRun) newOptimizer(params []*ggml.Tensor) (*ggml.Optimizer, error) {
	switch r.Optimizer {
	case "adam":
		return ggml.NewAdam(params, ggml.LearningRate(r.LR), ggml.Betas(r.Betas[0], r.Betas[1]), ggml.Epsilon(r.Eps))
	case "sgd", "sgd_momentum":
		return ggml.NewSGD(params, ggml.LearningRate(r.LR), ggml.Momentum(r.Momentum))
	}
	return nil, fmt.Errorf("unknown optimizer %q", r.Optimizer)
}

func (m *mlpReference) check(backend *ggml.Backend, run mlpRun) error {
	c, err := ggml.Init(0, ggml.Dynamic(backend))
	if err != nil {
		return err
	}
	defer c.Free()
	names := []string{"w1", "b1", "w2", "b2"}
	params := make([]*ggml.Tensor, len(names))
	for i, name := range names {
		params[i] = m.Initial[name].in(c)
		err = cmp.Or(err, params[i].SetParam())
	}
	optimizer, optimizerErr := run.newOptimizer(params)
	if err := cmp.Or(err, optimizerErr); err != nil {
		return err
	}
	x, labels := m.X.in(c), m.oneHot(params[3].Nelements()).in(c)
	dense := func(x, w, b *ggml.Tensor) *ggml.Tensor { return c.Add(c.MulMat(c.Transpose(w), x), b) }
	forward := func() *ggml.Tensor {
		return c.CrossEntropyLoss(dense(c.Relu(dense(x, params[0], params[1])), params[2], params[3]), labels)
	}

	for step, want := range run.Losses {
		loss := forward()
		_, err := loss.Backward()
		err = cmp.Or(err, matchFloats(fmt.Sprint("loss before step ", step+1), loss, want))
		for i := 0; step == 0 && i < len(names); i++ {
			err = cmp.Or(err, matchFloats("gradient of "+names[i], params[i].Grad(), m.InitialGrads[names[i]].Data...))
		}
		if err := cmp.Or(err, optimizer.Step()); err != nil {
			return err
		}
		optimizer.ZeroGrad()
	}
	for i, name := range names {
		err = cmp.Or(err, matchFloats("final "+name, params[i], run.Final[name].Data...))
	}
	return cmp.Or(err, matchFloats("final loss", forward(), run.FinalLoss))
}

func (m *mlpReference) oneHot(classes int) rowMajor {
	labels := rowMajor{[]int{len(m.Labels), classes}, make([]float32, len(m.Labels)*classes)}
	for i, class := range m.Labels {
		labels.Data[i*classes+class] = 1
	}
	return labels
}
