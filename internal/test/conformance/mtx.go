package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/mtx"
)

func init() { registerSuite("mtx", checkMatrixFolder) }

// matrixFacts is what SciPy found in a Matrix Market file. y is the matrix times x, where x[j] = 1 + j mod 7.
type matrixFacts struct {
	Format          mtx.Format
	Symmetry        mtx.Symmetry
	Error           string
	Rows, Cols, NNZ int
	NonZeros        int `json:"nnz_without_zeros"`
	Sum             float64
	AbsSum          float64 `json:"abs_sum"`
	YSum            float64 `json:"y_sum"`
	YNorm           float64 `json:"y_norm2"`
}

func checkMatrixFolder(run *runner, dir string) error {
	text, err := readText(filepath.Join(dir, "expected.json"))
	if err != nil {
		return err
	}
	var expected struct{ Files map[string]matrixFacts }
	if err := json.Unmarshal(text, &expected); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(expected.Files)) {
		run.check("mtx/"+name, func() error { return expected.Files[name].check(run, filepath.Join(dir, name)) })
	}
	return nil
}

func (want matrixFacts) check(run *runner, path string) error {
	m, err := mtx.ReadFile(path)
	switch _, refused := errors.AsType[*mtx.ParseError](err); {
	case want.Error != "" && refused:
		return nil
	case err != nil:
		return err
	case want.Error != "":
		return fmt.Errorf("the file was read, but should be refused: %s", want.Error)
	}
	if err := want.checkEntries(m); err != nil {
		return err
	}
	var file bytes.Buffer
	if err := mtx.Write(&file, m, want.Format, want.Symmetry); err != nil {
		return err
	}
	again, err := mtx.Read(&file)
	if err == nil {
		err = want.checkEntries(again)
	}
	if err != nil {
		return fmt.Errorf("written and read again: %w", err)
	}
	return want.checkProduct(run, m)
}

func (want matrixFacts) checkEntries(m *mtx.Matrix) error {
	var nonZeros int
	var sum, absSum float64
	m.DoNonZero(func(_, _ int, v float64) {
		if sum, absSum = sum+v, absSum+math.Abs(v); v != 0 {
			nonZeros++
		}
	})
	rows, cols := m.Dims()
	if got, want := [4]int{rows, cols, m.NNZ(), nonZeros}, [4]int{want.Rows, want.Cols, want.NNZ, want.NonZeros}; got != want {
		return fmt.Errorf("rows, columns, entries and nonzeros are %v, want %v", got, want)
	}
	return errors.Join(within("the sum", sum, want.Sum, 1e-12*want.AbsSum), within("the sum of magnitudes", absSum, want.AbsSum, 1e-12*want.AbsSum))
}

func (want matrixFacts) checkProduct(run *runner, m *mtx.Matrix) error {
	cpu, err := run.newCPU()
	if err != nil {
		return err
	}
	defer cpu.Free()
	c, err := ggml.Init(0, ggml.Dynamic(cpu))
	if err != nil {
		return err
	}
	defer c.Free()
	s, err := c.NewSparseFromMatrix(m)
	if err != nil {
		return err
	}
	x := mat.NewVecDense(want.Cols, nil)
	for j := range want.Cols {
		x.SetVec(j, float64(1+j%7))
	}
	y, err := c.SpMM(s, c.NewTensorFromMatrix(x, ggml.RowMajor)).ToMatrix(ggml.RowMajor)
	if err != nil {
		return err
	}
	return errors.Join(
		within("the number of stored values", float64(s.NNZ()), float64(want.NNZ), 0),
		within("the sum of y", mat.Sum(y), want.YSum, 1e-6*want.AbsSum),
		within("the norm of y", mat.Norm(y, 2), want.YNorm, 1e-6*want.AbsSum),
	)
}

func within(what string, got, want, tolerance float64) error {
	if math.Abs(got-want) <= tolerance {
		return nil
	}
	return fmt.Errorf("%s is %g, want %g", what, got, want)
}
