package ops

import (
	"slices"

	"github.com/ggml/ggml/internal/capi"
)

// The recurrent nodes, which internal/abi/recurrent.h describes.

// Cell is a kind of recurrent layer.
type Cell int

// The cells, with their gates.
const (
	LSTM      Cell = iota // input, forget, candidate, output
	GRU                   // update, reset, candidate; the reset scales the state before its product with the weights
	LinearGRU             // as GRU, but the reset scales that product: ONNX's linear_before_reset, and PyTorch's GRU
)

// Gates returns the number of gates.
func (c Cell) Gates() int {
	if c == LSTM {
		return 4
	}
	return 3
}

// BiasBlocks returns the number of blocks in the bias: one for each gate and, in a LinearGRU, one for the candidate's feedback.
func (c Cell) BiasBlocks() int {
	if c == GRU {
		return 3
	}
	return 4
}

// Recurrence is the arguments of a recurrent layer.
type Recurrence struct {
	Cell    Cell
	Reverse bool // it goes from the last step to the first

	// Order gives the block of the weights and the bias that each gate has.
	Order [4]int

	// Activations are those of the gates, of the candidate, and of an LSTM's cell on
	// its way out. Each is an op without arguments, or FnNone for the identity.
	Activations [3]Fn
}

var cellActivations = []Fn{FnNone, FnSigmoid, FnTanh, FnRelu, FnHardsigmoid}

// Check refuses an Order that does not give each gate a block.
func (r *Recurrence) Check() error {
	order := r.Order[:r.Cell.Gates()]
	for block := range order {
		if !slices.Contains(order, block) {
			return shapeError("the order of the gates, %v, lacks block %d", order, block)
		}
	}
	return nil
}

// Args returns the arguments of the nodes, without RecurrentMore, or false if their kernels cannot compute r.
func (r *Recurrence) Args() (args Args, ok bool) {
	var order, activations int
	for i, block := range r.Order[:r.Cell.Gates()] {
		order |= block << (4 * i)
	}
	for i, fn := range r.Activations {
		number := slices.Index(cellActivations, fn)
		if number < 0 {
			return args, false
		}
		activations |= number << (4 * i)
	}
	return Args{Ints: Ints{int(r.Cell), order, activations, Bool(r.Reverse)}}, r.Cell == LSTM || r.Order[2] == 2
}

// RecurrentMore is the argument that asks Recurrent for its tape, and RecurrentBack for the gradient of x.
const RecurrentMore = 4

// The result of Recurrent begins with the last states, and has the hidden state of step t in slab FirstStepSlab + t.
const (
	LastStateSlabs = 2
	FirstStepSlab  = LastStateSlabs + 1
)

// RecurrentHead returns how many slabs of the result of Recurrent come before its tape.
func RecurrentHead(steps int) int { return FirstStepSlab + steps + 1 }

// RecurrentGradients returns the shape of each operand of Recurrent, and the element at which
// its gradient begins in the result of RecurrentBack.
func RecurrentGradients(cell Cell, x, u *capi.Desc) (shapes [MaxOperands][4]int, starts [MaxOperands]int) {
	rows, units := u.Ne[0], u.Ne[1]
	shapes = [...][4]int{x.Ne, {rows, x.Ne[0], 1, 1}, u.Ne, {cell.BiasBlocks() * units, 1, 1, 1}, {units, x.Ne[1], LastStateSlabs, 1}}
	for i := 1; i < MaxOperands; i++ { // that of x comes last
		starts[(i+1)%MaxOperands] = starts[i] + shapes[i][0]*shapes[i][1]*shapes[i][2]
	}
	return shapes, starts
}

// checkRecurrent leaves the arguments to Recurrence, which makes them.
func checkRecurrent(c *Call) error {
	cell, units := Cell(c.Ints[0]), c.In[2].Ne[1]
	shapes, _ := RecurrentGradients(cell, c.In[0], c.In[2])
	err := first(c.hasDims(0, 3), c.hasShape(2, [4]int{cell.Gates() * units, units, 1, 1}), c.hasShape(1, shapes[1]))
	if err != nil || c.Fn == FnRecurrentBack { // whose other operands come from a Recurrent node
		return err
	}
	if c.In[4] != nil {
		err = c.hasShape(4, shapes[4])
	}
	return first(c.hasShape(3, shapes[3]), err)
}
