package onnx_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ggml/ggml/onnx"
)

func Example() {
	model, err := onnx.Load("testdata/xor.onnx")
	if err != nil {
		log.Fatal(err)
	}
	defer model.Free()

	x, err := onnx.NewValue([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2)
	if err != nil {
		log.Fatal(err)
	}
	outputs, err := model.Run(context.Background(), map[string]*onnx.Value{"x": x})
	if err != nil {
		log.Fatal(err)
	}
	y, err := onnx.Data[float32](outputs["y"])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(outputs["y"].Shape(), y)
	// Output: [4 1] [0 1 1 0]
}

//go:embed testdata/xor.onnx
var embedded []byte

func ExampleLoadBytes() {
	model, err := onnx.LoadBytes(embedded, onnx.Device("cpu"), onnx.Threads(1))
	if err != nil {
		log.Fatal(err)
	}
	defer model.Free()
	fmt.Println(model.Inputs(), model.Outputs())
	// Output: [x float32[batch 2]] [y float32[batch 1]]
}

func ExampleInspect() {
	summary, err := onnx.Inspect("testdata/xor.onnx")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Opsets, summary.Operators, summary.Unsupported)
	// Output: map[ai.onnx:20] map[Gemm:1 MatMul:1 Relu:1] []
}

func ExampleValue() {
	ids, err := onnx.NewValue([]int{7, 0, 300, 2}, 2, 2)
	if err != nil {
		log.Fatal(err)
	}
	mask, err := ids.Convert(onnx.Bool)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ids, mask)
	fmt.Println(onnx.Data[float32](mask))
	// Output:
	// int64[2 2] bool[2 2]
	// [1 0 1 1] <nil>
}

func ExampleReadValue() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "input_0.pb")
	x, err := onnx.NewValue([]float32{1, 2, 3}, 1, 3)
	if err != nil {
		log.Panic(err)
	}
	if err := onnx.WriteValue(path, x); err != nil {
		log.Panic(err)
	}
	fmt.Println(onnx.ReadValue(path))
	// Output: float32[1 3] <nil>
}

func ExampleModel_Profile() {
	model, err := onnx.Load("testdata/xor.onnx", onnx.Device("cpu"))
	if err != nil {
		log.Panic(err)
	}
	defer model.Free()
	x, err := onnx.NewValue(make([]float32, 2000), 1000, 2)
	if err != nil {
		log.Panic(err)
	}
	timings, err := model.Profile(context.Background(), map[string]*onnx.Value{"x": x})
	if err != nil {
		log.Panic(err)
	}
	spent := map[string]time.Duration{}
	for _, t := range timings {
		spent[t.Operator] += t.Time
	}
	fmt.Println(spent["Gemm"] > 0, spent["Conv"] > 0)
	// Output: true false
}
