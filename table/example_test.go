package table_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"strings"

	"github.com/ggml/ggml/table"
)

// The model is from "ggml train --data fruit.csv --target fruit", made smaller by "ggml quantize --type q8_0".
//
//go:embed testdata/fruit.gguf
var fruitModel []byte

func Example() {
	model, err := table.LoadBytes(fruitModel)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Free()
	answers, err := model.Predict(context.Background(), map[string]string{"colour": "yellow", "grams": "120", "length": "19"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answers[0].Class)
	// Output: banana
}

func ExampleModel_PredictCSV() {
	model, err := table.Load("testdata/fruit.gguf")
	if err != nil {
		log.Fatal(err)
	}
	defer model.Free()
	file := strings.NewReader("Grams;Length;Colour\n6,5;2;red\n170;;green\n")
	for answer, err := range model.PredictCSV(context.Background(), file) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(answer.Class)
	}
	// Output:
	// cherry
	// apple
}
