package gguf_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

func Example() {
	dir, err := os.MkdirTemp("", "gguf")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "model.gguf")

	var w gguf.Writer
	w.Metadata.Set("general.name", gguf.ValueOf("tiny"))
	if err := w.AddF32("weight", []int{3, 2}, []float32{1, 2, 3, 4, 5, 6}); err != nil {
		log.Fatal(err)
	}
	if err := w.WriteFile(path); err != nil {
		log.Fatal(err)
	}

	f, err := gguf.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	fmt.Println(gguf.Get[string](f.Metadata(), "general.name"))
	fmt.Println(f.TensorData("weight"))
	// Output:
	// tiny <nil>
	// [1 2 3 4 5 6] <nil>
}

func ExampleFile_LoadTensor() {
	f, err := gguf.LoadBytes(sample)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	w, err := f.LoadTensor(c, "w")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(w.Type(), w.Shape())
	// Output: f32 [3 2 1 1]
}

func ExampleMetadata() {
	var m gguf.Metadata
	m.Set("llama.block_count", gguf.ValueOf[uint32](12))
	m.Set("labels", gguf.ArrayOf([]string{"cat", "dog"}))
	for key, v := range m.All() {
		fmt.Println(key, v.TypeName(), v)
	}
	fmt.Println(m.Int("llama.block_count"))
	fmt.Println(gguf.Get[int64](&m, "llama.block_count"))
	// Output:
	// llama.block_count uint32 12
	// labels [2]string ["cat", "dog"]
	// 12 <nil>
	// 0 key "llama.block_count": wrong type: the value is uint32, not int64
}
