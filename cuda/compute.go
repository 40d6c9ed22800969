package cuda

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/capi"
)

const (
	// keptPrograms allows for a training and an evaluation step, each with a short
	// last batch, cycling through a few sets of memory.
	keptPrograms = 24

	// A program is captured on its second run, once cuBLAS has loaded its kernels,
	// unless it is so short that launching its steps costs no more than a replay.
	captureOnRun  = 2
	stepsToReplay = 3

	// Other code in the process can spoil a capture, so one that fails is tried again on the next runs.
	captureAttempts = 4
)

// program is the plan of a graph, which is recognised by content: addresses of
// ggml graphs are reused, and the same graph may be bound to other memory.
type program struct {
	plan.Program
	nodes []plan.Node
	runs  int
	graph *driver.Graph
}

func (p *program) release() error {
	if p.graph == nil {
		return nil
	}
	return p.graph.Destroy()
}

// compute queues the work of nodes.
func (b *backend) compute(nodes []plan.Node) error {
	p, err := b.programFor(nodes)
	if err != nil {
		return err
	}
	p.runs++
	due := p.graph == nil && p.runs >= captureOnRun && p.runs < captureOnRun+captureAttempts
	if due && len(p.Steps) >= stepsToReplay && !b.options.NoReplay {
		b.capture(p)
	}
	if p.graph != nil {
		return b.stream.Replay(*p.graph)
	}
	for i := range p.Steps {
		if err := b.queue(b.stream, &p.Steps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) queue(stream driver.Stream, s *plan.Step) error {
	if s.Kernel == "" {
		return b.blas.Queue(stream, b.workspaces+uintptr(s.Workspace*driver.WorkspaceBytes), &s.Call)
	}
	args := s.Args // C may not be shown a Step, which holds pointers
	return stream.Launch(b.kernels[s.Kernel], s.Blocks, s.Threads, unsafe.Pointer(&args))
}

// capture gives p a CUDA graph. Without one it still runs, step by step.
func (b *backend) capture(p *program) {
	graph, err := b.recorder.Capture(p.Dependencies(), func(i int) error { return b.queue(b.recorder, &p.Steps[i]) })
	if err != nil {
		warn("cannot capture a graph", err)
		return
	}
	p.graph = &graph
	capi.Logger().Debug("CUDA: captured a graph", "nodes", len(p.nodes), "steps", len(p.Steps))
}

// programFor finds or makes the program of nodes, and makes it the most recent.
func (b *backend) programFor(nodes []plan.Node) (*program, error) {
	at := slices.IndexFunc(b.recent, func(p *program) bool { return slices.Equal(p.nodes, nodes) })
	if at < 0 {
		built, err := b.build(nodes)
		if err != nil {
			return nil, err
		}
		if len(b.recent) < keptPrograms {
			b.recent = append(b.recent, &program{})
		}
		at = len(b.recent) - 1
		oldest := b.recent[at]
		warn("cannot release a graph", oldest.release())
		*oldest = program{Program: built, nodes: append(oldest.nodes[:0], nodes...)}
	}
	p := b.recent[at]
	copy(b.recent[1:], b.recent[:at])
	b.recent[0] = p
	return p, nil
}

// build plans nodes, growing the scratch memory if they need more.
func (b *backend) build(nodes []plan.Node) (plan.Program, error) {
	built, err := plan.Build(nodes, b.target)
	if err != nil || built.ScratchBytes <= b.scratchBytes {
		return built, err
	}
	if err := b.dropScratch(); err != nil {
		return plan.Program{}, err
	}
	const grain = 4 << 20
	size := (built.ScratchBytes + grain - 1) / grain * grain
	if b.target.Scratch, err = b.context.Alloc(size); err != nil {
		return plan.Program{}, err
	}
	b.scratchBytes = size
	return plan.Build(nodes, b.target)
}

// dropScratch releases the scratch memory and the programs, which may point into it.
func (b *backend) dropScratch() (err error) {
	for _, p := range b.recent {
		err = errors.Join(err, p.release())
	}
	if b.scratchBytes > 0 {
		err = errors.Join(err, b.context.Free(b.target.Scratch))
	}
	b.recent, b.target.Scratch, b.scratchBytes = nil, 0, 0
	return err
}
