package nn_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"

	"github.com/ggml/ggml/nn"
)

//go:embed testdata/version1-unfinished.gguf
var modelFile []byte

// The model is part of the program, which needs no file at run time.
func ExampleUnmarshalModel() {
	model, err := nn.UnmarshalModel(modelFile)
	if err != nil {
		log.Panic(err)
	}
	defer model.Free()
	fmt.Println(model.PredictClasses(context.Background(), nn.Rows([][]float64{{1, 0, -1}})))
	// Output: [0] <nil>
}
