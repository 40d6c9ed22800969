package conformance

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/ggml/ggml/internal/test/onnxcase"
)

func init() { registerSuite("onnx", checkONNXFolder) }

// checkONNXFolder runs the cases in scope of ONNX's backend tests, and then the real models.
func checkONNXFolder(run *runner, dir string) error {
	if err := checkONNXSuite(run, filepath.Join(dir, "suite.tar.gz")); err != nil {
		return err
	}
	models, err := os.ReadDir(filepath.Join(dir, "models"))
	for _, model := range models {
		if model.IsDir() {
			run.check("onnx/models/"+model.Name(), func() error { return onnxcase.Check(filepath.Join(dir, "models", model.Name()), nil) })
		}
	}
	return err
}

// onnxDifferences lists the cases that are known to miss ONNX's tolerance. A
// line has a case, what is expected of it instead, and the reason. That is the
// first element that differs, or a bound on the error as a share of the output's scale.
//
//go:embed onnx_differences.txt
var onnxDifferences string

func checkONNXSuite(run *runner, archive string) error {
	dir, err := os.MkdirTemp("", "onnx-suite")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	scope, err := tar("-xzOf", archive, "scope.txt")
	if err != nil {
		return err
	}
	unpack := sync.OnceValues(func() ([]byte, error) { return tar("-xzf", archive, "-C", dir) })
	listed := map[string][]string{}
	for line := range strings.Lines(onnxDifferences) {
		fields := strings.Split(strings.TrimSpace(line), " | ")
		listed[fields[0]] = fields[1:]
	}
	for name := range strings.FieldsSeq(string(scope)) {
		run.check("onnx/"+name, func() error {
			if _, err := unpack(); err != nil {
				return err
			}
			return checkONNXCase(filepath.Join(dir, name), listed[name])
		})
	}
	return nil
}

func tar(args ...string) ([]byte, error) {
	out, err := exec.Command("tar", args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("tar %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return out, nil
}

// checkONNXCase passes a case that meets ONNX's tolerance, and skips one that differs as it is listed to.
func checkONNXCase(dir string, difference []string) error {
	err := onnxcase.Check(dir, onnxcase.Each(1e-3))
	if err == nil || difference == nil {
		return err
	}
	expected, reason := difference[0], difference[1]
	if share, notShare := strconv.ParseFloat(expected, 64); notShare == nil {
		err = onnxcase.Check(dir, onnxcase.Largest(share))
	} else if strings.HasSuffix(err.Error(), expected) {
		err = nil
	}
	if err != nil {
		return fmt.Errorf("beyond its listed difference: %w", err)
	}
	return skipped(reason)
}
