package bare

/*
#include "node.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// A Backend is a CPU backend, with or without the accelerator. It is never freed.
type Backend struct {
	c           C.ggml_backend_t
	accelerated bool
}

// NewBackend returns a backend of one thread.
func NewBackend(accelerated bool) (Backend, error) {
	if err := capi.Load(); err != nil {
		return Backend{}, err
	}
	b := Backend{C.ggml_backend_init_by_type(C.GGML_BACKEND_DEVICE_TYPE_CPU, nil), accelerated}
	b.SetThreads(1)
	if accelerated {
		return b, accel.Attach(unsafe.Pointer(b.c), accel.Auto)
	}
	return b, nil
}

// SetThreads sets the size of the team.
func (b Backend) SetThreads(n int) { C.bare_set_threads(b.c, C.int(n)) }

// An Operand is a tensor and the bytes of its whole extent.
type Operand struct {
	capi.Desc
	Data []byte
}

// A Node is a graph of one node, ready to run.
type Node struct {
	backend Backend
	c       C.struct_bare_node
	result  *C.struct_ggml_tensor
}

// Nodes returns the ways in which b can compute a node. The first is on ordinary memory. Without
// the accelerator, there is one more for each way in which ggml can repack the first operand.
func (b Backend) Nodes(node capi.Node, operands []Operand) ([]*Node, error) {
	var ways []*Node
	for i, memory := 0, C.ggml_backend_get_default_buffer_type(b.c); memory != nil; i++ {
		n, err := b.allocate(node, operands, memory)
		if err != nil {
			return nil, err
		}
		if i > 0 && (n.c.tensors[0].extra == nil || !C.ggml_backend_supports_op(b.c, n.result)) {
			n.Free()
		} else {
			for k, o := range operands {
				C.ggml_backend_tensor_set(n.c.tensors[k], unsafe.Pointer(&o.Data[0]), 0, C.size_t(o.NBytes()))
			}
			ways = append(ways, n)
		}
		if b.accelerated || len(operands) == 0 || !operands[0].Type.Quantized() || !operands[0].Contiguous() {
			break
		}
		memory = C.bare_repacking(b.c, C.int(i))
	}
	return ways, nil
}

// allocate puts the first operand in the given memory, and the other tensors in the ordinary kind.
func (b Backend) allocate(node capi.Node, operands []Operand, memory C.ggml_backend_buffer_type_t) (*Node, error) {
	n := &Node{backend: b}
	C.bare_node_init(&n.c)
	add := func(d capi.Desc, viewOf int8) bool {
		n.result = C.bare_add_tensor(&n.c, tensorOf(d), memory, C.int(viewOf))
		memory = C.ggml_backend_get_default_buffer_type(b.c)
		return n.result != nil
	}
	fits := true
	for _, o := range operands {
		fits = fits && add(o.Desc, -1)
	}
	if !fits || !add(node.Desc, node.ViewOf) {
		n.Free()
		return nil, errors.New("out of memory")
	}
	for slot, operand := range node.Src {
		if operand == capi.Self {
			n.result.src[slot] = n.result
		} else if operand >= 0 {
			n.result.src[slot] = n.c.tensors[operand]
		}
	}
	C.ggml_build_forward_expand(n.c.graph, n.result)
	return n, nil
}

func tensorOf(d capi.Desc) *C.struct_ggml_tensor {
	t := &C.struct_ggml_tensor{_type: C.enum_ggml_type(d.Type), op: C.enum_ggml_op(d.Op)}
	for i := range d.Ne {
		t.ne[i], t.nb[i] = C.int64_t(d.Ne[i]), C.size_t(d.Nb[i])
	}
	for i, word := range d.Params {
		t.op_params[i] = C.int32_t(word)
	}
	return t
}

// Run is one call of ggml_backend_graph_compute.
func (n *Node) Run() error { return compute(n.backend.c, n.c.graph) }

func compute(backend C.ggml_backend_t, graph *C.struct_ggml_cgraph) error {
	if status := C.ggml_backend_graph_compute(backend, graph); status != C.GGML_STATUS_SUCCESS {
		return fmt.Errorf("ggml returned status %d", status)
	}
	return nil
}

// OnOwnKernel reports whether the accelerator computes the node.
func (n *Node) OnOwnKernel() bool {
	return n.backend.accelerated && accel.Takes(unsafe.Pointer(n.result))
}

// Result returns the bytes of the result's whole extent, which last until Free.
func (n *Node) Result() []byte { return unsafe.Slice((*byte)(n.result.data), C.ggml_nbytes(n.result)) }

// Free releases the node's memory.
func (n *Node) Free() { C.bare_node_free(&n.c) }
