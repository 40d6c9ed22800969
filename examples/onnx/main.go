// Command onnx serves an ONNX model over HTTP.
//
//	onnx --model classifier.onnx
//	curl localhost:8080/model
//	curl localhost:8080/run -d '{"x": {"shape": [1, 2], "data": [0.5, 1]}}'
//
// Requests share one model and run at once. A run stops when its client goes away.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/ggml/ggml/onnx"
)

func main() {
	path := flag.String("model", "", "the ONNX `file` to serve (required)")
	address := flag.String("listen", "localhost:8080", "the `address` to listen on")
	flag.Parse()
	log.SetFlags(0)
	if *path == "" || flag.NArg() > 0 {
		log.Fatal("onnx: name a model with --model; see --help")
	}
	if err := serve(*path, *address); err != nil {
		log.Fatal(err)
	}
}

// serve runs until Ctrl-C, and then lets the requests in progress finish.
func serve(path, address string) error {
	model, err := onnx.Load(path, onnx.Threads(1))
	if err != nil {
		return err
	}
	defer model.Free()

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	log.Printf("serving %s at http://%s", path, listener.Addr())
	server := &http.Server{Handler: newService(model), ReadTimeout: time.Minute}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		stop() // a second Ctrl-C ends the process
		return server.Shutdown(context.Background())
	}
}
