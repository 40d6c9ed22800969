package engine

import (
	"context"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
)

// A stage keeps its most recent plans, up to these limits, and always the last.
const (
	maxPlans     = 16
	maxPlanBytes = 16 << 20
)

// worker has the plans and the memory for one run at a time.
type worker struct {
	engine  *Engine
	backend *ggml.Backend // its own on the CPU, and otherwise the engine's
	stages  map[*program][]*stage
	profile *profile // nil unless it takes one
}

// stage is the plans that start at one boundary. They take turns in one arena, so its size is that of the largest.
type stage struct {
	boundary  *boundary
	plans     []*plan // the most recent first
	arena     arena
	allocated *plan
}

func (e *Engine) newWorker() (*worker, error) {
	w := &worker{engine: e, backend: e.backend, stages: map[*program][]*stage{}}
	cpu, err := ggml.BackendCPUInit(e.cpuOptions()...)
	if e.onCPU {
		w.backend = cpu
	} else {
		cpu.Free() // it only checked the options
	}
	return w, err
}

func (e *Engine) cpuOptions() []ggml.CPUOption {
	if e.settings.Threads == nil {
		return nil
	}
	return []ggml.CPUOption{ggml.Threads(*e.settings.Threads)}
}

func (w *worker) free() {
	for _, stages := range w.stages {
		for _, s := range stages {
			for _, p := range s.plans {
				p.free()
			}
			if s.arena != nil {
				s.arena.Free()
			}
		}
	}
	if w.engine.onCPU {
		w.backend.Free()
	}
}

func (w *worker) stageAt(p *program, b *boundary) *stage {
	for _, s := range w.stages[p] {
		if s.boundary == b || s.boundary.equal(b) {
			return s
		}
	}
	s := &stage{boundary: b}
	w.stages[p] = append(w.stages[p], s)
	return s
}

func (w *worker) run(ctx context.Context, p *program, operands []*array.Array) (_ []*array.Array, err error) {
	defer contain(&err)
	return w.runProgram(context.WithValue(ctx, workerKey{}, w), p, operands)
}

func (w *worker) runProgram(ctx context.Context, p *program, operands []*array.Array) ([]*array.Array, error) {
	f := &frame{w, p, make([]*array.Array, len(p.graph.Values))}
	for i, id := range p.start.given {
		f.values[id] = operands[i]
	}
	for s := w.stageAt(p, &p.start); s != nil; {
		chosen, err := f.planFor(ctx, s)
		if err == nil {
			err = f.complete(ctx, s, chosen)
		}
		if err != nil {
			return nil, err
		}
		s = chosen.next
	}

	results := make([]*array.Array, len(p.graph.Outputs))
	for i, output := range p.graph.Outputs {
		if results[i] = f.values[output.ID]; results[i] == nil {
			var err error
			if results[i], err = w.engine.weights.known(p.graph.Values[output.ID].Constant); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

// planFor returns a plan that fits the run, after running its steps.
func (f *frame) planFor(ctx context.Context, s *stage) (*plan, error) {
	for i, p := range s.plans {
		if fits, err := f.follow(ctx, p); err != nil {
			return nil, err
		} else if fits {
			copy(s.plans[1:], s.plans[:i])
			s.plans[0] = p
			return p, nil
		}
	}
	p, err := f.trace(ctx, s.boundary)
	if err != nil {
		return nil, err
	}
	s.add(p)
	return p, nil
}

func (s *stage) add(p *plan) {
	s.plans = slices.Insert(s.plans, 0, p)
	kept, size := 1, p.size
	for ; kept < min(len(s.plans), maxPlans); kept++ {
		if size += s.plans[kept].size; size > maxPlanBytes {
			break
		}
	}
	for _, old := range s.plans[kept:] {
		old.free()
	}
	s.plans = slices.Delete(s.plans, kept, len(s.plans))
}

// allocate gives the stage's arena to p, and writes p's constants there.
func (w *worker) allocate(s *stage, p *plan) (err error) {
	if s.arena == nil {
		if s.arena, err = w.newArena(); err != nil {
			return err
		}
	}
	s.allocated = nil
	if err := w.profile.keepAll(p); err != nil {
		return err
	}
	if err := s.arena.AllocGraph(p.graph); err != nil {
		return err
	}
	for i := range p.feeds {
		if feed := &p.feeds[i]; feed.Constant != nil {
			if err := feed.Write(feed.Constant); err != nil {
				return err
			}
		}
	}
	for _, l := range p.lowered {
		l.node.setPlace(s.arena.placeOf(l.tensor))
	}
	s.allocated = p
	return nil
}
