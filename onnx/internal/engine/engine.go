// Package engine runs a model as ggml graphs, with Go for what ggml cannot do.
//
// A graph runs in stages. Each is planned by tracing a real run: a node is folded
// if shapes decide its result, lowered if it can be, run in Go if its operands are
// on the host, and otherwise left to a later stage. The plan notes what it
// assumed, and serves every later run in which that holds. Most models are one stage.
package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// Settings are the choices of the user.
type Settings struct {
	Device  string
	Threads *int       // of each run on the CPU
	Weights *ggml.Type // of the large matrices

	// LowerAll makes ggml compute even nodes so small that Go is faster, for tests of the lowering.
	LowerAll bool
}

// Engine is a model that is ready to run, from any number of goroutines.
type Engine struct {
	settings Settings
	backend  *ggml.Backend
	onCPU    bool
	weights  *store
	root     *program
	programs []*program

	turns chan struct{} // has an entry for each run in progress
	mu    sync.Mutex
	idle  []*worker // the last has the most recent plans
}

// New takes over g, folds its constants and moves its weights to the device.
func New(g *ir.Graph, s Settings) (_ *Engine, err error) {
	e := &Engine{settings: s, turns: make(chan struct{}, max(2, runtime.GOMAXPROCS(0)))}
	defer func() {
		if err != nil {
			e.Free()
		}
	}()
	defer contain(&err)
	if e.backend, err = ggml.BackendInitByName(s.Device, ""); err != nil {
		return nil, err
	}
	e.onCPU = e.backend.GetDevice().Type() == ggml.DeviceTypeCPU
	w, err := e.newWorker()
	if err != nil {
		return nil, err
	}
	e.idle = append(e.idle, w)
	if e.weights, err = newStore(e.backend, s.Weights, g); err != nil {
		return nil, err
	}
	folding, stop := context.WithTimeout(context.Background(), foldingTime)
	defer stop()
	if e.root, err = e.prepare(folding, g); err != nil {
		return nil, err
	}
	e.weights.finish()
	return e, nil
}

// contain turns a panic into an error, so that no model can end its host.
func contain(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%w: %v", plain.ErrInternal, r)
	}
}

// Run implements [plain.Runner]. Runs beyond one for each processor wait, which bounds their memory.
func (e *Engine) Run(ctx context.Context, operands []*array.Array) ([]*array.Array, error) {
	select {
	case e.turns <- struct{}{}:
		defer func() { <-e.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	w, err := e.takeWorker()
	if err != nil {
		return nil, err
	}
	defer e.returnWorker(w)
	return w.run(ctx, e.root, operands)
}

func (e *Engine) takeWorker() (*worker, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.idle) == 0 {
		return e.newWorker()
	}
	w := e.idle[len(e.idle)-1]
	e.idle = e.idle[:len(e.idle)-1]
	return w, nil
}

func (e *Engine) returnWorker(w *worker) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.idle = append(e.idle, w)
}

// Free releases all memory. No run may be in progress.
func (e *Engine) Free() {
	for _, w := range e.idle {
		w.free()
	}
	e.weights.free()
	e.backend.Free()
	e.idle, e.root, e.programs = nil, nil, nil
}
