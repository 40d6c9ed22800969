package ag_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ggml/ggml/ag"
)

func ExampleContext_SaveModel() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "model.gguf")
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()

	build := func() *ag.Sequential { return c.Sequential(c.BatchNorm(1), c.Linear(1, 2, ag.Relu)) }
	model := build()
	optimizer, err := ag.OptimizerAdam(model.Parameters())
	if err != nil {
		log.Panic(err)
	}
	model.Forward(c.Tensor([]float32{10, 30}, 1, 2)) // moves the running mean a tenth of the way to 20
	if err := c.SaveModel(path, model, ag.Resumable(optimizer)); err != nil {
		log.Panic(err)
	}

	loaded := build()
	if err := c.LoadModel(path, loaded); err != nil {
		log.Panic(err)
	}
	mean := loaded.State()[0]
	value, err := c.Item(mean.Tensor)
	fmt.Println(mean.Name, value, err)
	// Output: layer1_running_mean 2 <nil>
}
