// Package plan turns the nodes of a ggml graph into kernel launches and BLAS
// calls. It only computes with shapes and addresses, so it runs without a GPU.
package plan

import (
	"math"
	"math/bits"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
)

// Node is all that the work for one graph node depends on, so equal nodes have equal plans.
type Node struct {
	Tensor // the result, with the op and its parameters
	Src    [5]Tensor

	// Fusible says that the next node alone reads the result, as one of its operands.
	Fusible bool
}

func (n *Node) intParam(i int) int       { return int(n.Params[i]) }
func (n *Node) floatParam(i int) float32 { return math.Float32frombits(uint32(n.Params[i])) }

// Target is what a plan needs to know of the device and the backend.
type Target struct {
	Arch     int // compute capability, times ten
	L2Bytes  int
	Scratch  uintptr // where the plan may keep intermediate results
	BadIndex uintptr // the flag that kernels raise
}

// Workspaces is the number of BLAS calls that may run at once.
const Workspaces = 2

// Step is one kernel launch or, if Kernel is empty, one BLAS call.
type Step struct {
	Kernel  string
	Blocks  [2]int
	Threads int
	Args    kernels.Args

	Call      blascall.Call
	Workspace int

	reads  [5]extent
	writes [3]extent
}

// Program is the work for a graph, in an order in which it can run.
type Program struct {
	Steps        []Step
	ScratchBytes int
}

// A rule plans one op, or reports that it cannot with these operands.
type rule func(p *planner, n *Node) bool

type planner struct {
	Target
	Program
	scratchUsed int
	calls       int
	held        *mapping // a map that the next node may absorb
	tooLarge    bool
}

// Build plans nodes. If the program's ScratchBytes exceed the memory at
// target.Scratch, the caller must make room and build it again.
func Build(nodes []Node, target Target) (Program, error) {
	p := planner{Target: target}
	p.Steps = make([]Step, 0, len(nodes))
	for i := range nodes {
		if n := &nodes[i]; !p.add(n) {
			return Program{}, fault.New(fault.ErrUnsupported,
				"the CUDA backend cannot compute %s giving %v from %v; a scheduler with a CPU backend can", opName(n), &n.Desc, &n.Src[0].Desc)
		}
	}
	p.release()
	return p.Program, nil
}

// Supports reports whether Build accepts n, wherever its operands lie.
func Supports(n *Node, target Target) bool {
	p := planner{Target: target}
	return p.add(n)
}

// Nodes share the scratch memory, but take turns only once this much is in use.
const scratchTurnover = 16 << 20

// panelBytes bounds the scratch memory of work that can be done in parts.
const panelBytes = 256 << 20

func (p *planner) add(n *Node) bool {
	if n.Len() == 0 {
		return true
	}
	for i := range n.Src {
		p.tooLarge = p.tooLarge || n.Src[i].Len() > maxElements
	}
	if p.scratchUsed > scratchTurnover {
		p.scratchUsed = 0
	}
	plan := ruleFor(n)
	return plan != nil && n.Len() <= maxElements && plan(p, n) && !p.tooLarge
}

// scratch reserves a contiguous tensor that lasts until the end of the node.
func (p *planner) scratch(t capi.Type, dims ...int) Tensor {
	s := packed(t, p.Scratch+uintptr(p.scratchUsed), dims...)
	p.scratchUsed += ceilDiv(s.NBytes(), 256) * 256
	p.ScratchBytes = max(p.ScratchBytes, p.scratchUsed)
	p.tooLarge = p.tooLarge || s.Len() > maxElements
	return s
}

// step appends a step that writes dst. The result is valid until the next is appended.
func (p *planner) step(dst Tensor, src ...Tensor) *Step {
	p.release()
	p.Steps = append(p.Steps, Step{})
	s := &p.Steps[len(p.Steps)-1]
	s.writes[0] = dst.extent()
	for i := range src {
		s.reads[i] = src[i].extent()
	}
	return s
}

func (p *planner) launch(kernel string, blocks, threads int, dst Tensor, src ...Tensor) *Step {
	s := p.step(dst, src...)
	s.Kernel, s.Blocks, s.Threads = kernel, [2]int{blocks, 1}, threads
	s.Args.Dst, s.Args.BadIndex = dst.forKernel(), p.BadIndex
	for i := range src {
		s.Args.Src[i] = src[i].forKernel()
	}
	return s
}

const blockThreads = 256

// spread launches at least the given number of threads.
func (p *planner) spread(kernel string, threads int, dst Tensor, src ...Tensor) *Step {
	return p.launch(kernel, max(1, ceilDiv(threads, blockThreads)), blockThreads, dst, src...)
}

func (p *planner) call(c blascall.Call, dst Tensor, src ...Tensor) {
	s := p.step(dst, src...)
	s.Call, s.Workspace = c, p.calls%Workspaces
	p.calls++
}

func (s *Step) ints(values ...int) *Step {
	for i, v := range values {
		s.Args.Ints[i] = int32(v)
	}
	return s
}

func (s *Step) floats(values ...float32) { copy(s.Args.Floats[:], values) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// log2Ceil returns the least e for which 1<<e is at least n.
func log2Ceil(n int) int { return bits.Len(uint(max(n, 1) - 1)) }

// powerOfTwo rounds n up to a power of two within [least, most].
func powerOfTwo(n, least, most int) int { return min(max(1<<log2Ceil(n), least), most) }

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
