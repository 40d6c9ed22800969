package training

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// A Fact is something that all ranks must have in common, such as "training samples" and "60000".
type Fact struct{ What, Is string }

// FactsOf gives the number of the tensors, and the name, type and shape of each.
func FactsOf[T ~Named](what string, tensors []T) (facts []Fact) {
	for i, t := range tensors {
		t := Named(t)
		facts = append(facts, Fact{fmt.Sprintf("%s %d", what, i+1), fmt.Sprintf("%s %v %v", t.Name, t.Tensor.Type(), t.Tensor.Shape())})
	}
	return append([]Fact{{"number of " + what + "s", fmt.Sprint(len(tensors))}}, facts...)
}

// Compare returns the same error on all ranks if the facts of any differ from those of the first.
func (t *Team) Compare(ctx context.Context, facts []Fact) error {
	return t.Broadcast(ctx, func() ([]byte, error) { return json.Marshal(facts) }, func(data []byte) error {
		var first []Fact
		if err := json.Unmarshal(data, &first); err != nil {
			return err
		}
		for i := range min(len(facts), len(first)) {
			if mine := facts[i]; mine.Is != first[i].Is {
				return fault.New(ggml.ErrShape, "the ranks differ in their %s: rank %d has %s, and rank 0 has %s",
					mine.What, t.Rank(), cmp.Or(strings.TrimSpace(mine.Is), "none"), cmp.Or(strings.TrimSpace(first[i].Is), "none"))
			}
		}
		return nil
	})
}

// Copy gives the tensors of every rank the values of the first rank's.
func (t *Team) Copy(ctx context.Context, tensors []*ggml.Tensor) error {
	size := 0
	for _, tensor := range tensors {
		size += tensor.Nbytes()
	}
	each := func(data []byte, move func(*ggml.Tensor, any, int) error) error {
		if len(data) != size {
			return fault.New(ggml.ErrShape, "the first rank has %d bytes of weights, not %d", len(data), size)
		}
		for _, tensor := range tensors {
			if err := move(tensor, data[:tensor.Nbytes()], 0); err != nil {
				return err
			}
			data = data[tensor.Nbytes():]
		}
		return nil
	}
	return t.Broadcast(ctx, func() ([]byte, error) {
		data, err := room.Make[byte](size)
		if err != nil {
			return nil, err
		}
		return data, each(data, (*ggml.Tensor).GetData)
	}, func(data []byte) error { return each(data, (*ggml.Tensor).SetData) })
}

// An Exchange sums the gradients of a step over a team, in one buffer that it keeps.
type Exchange struct {
	Team    *Team
	Context *ggml.Context

	// State is what a forward pass changes, such as running statistics. Every rank takes the first's, as far as it is F32.
	State []*ggml.Tensor

	buffer      []float32 // the state, each gradient with a flag that says if there is one, and the numbers
	stateLength int
}

// Sum returns the sums of the gradients of params, leaving out those that no rank has, and replaces
// numbers by their sums. A failure of any rank, or the end of its context, is returned on all.
func (e *Exchange) Sum(ctx context.Context, params []*ggml.Tensor, grads ggml.Gradients, numbers []float32, failure error) (ggml.Gradients, error) {
	state := slices.DeleteFunc(slices.Clone(e.State), func(t *ggml.Tensor) bool { return t.Type() != ggml.TypeF32 })
	if failure == nil {
		failure = e.pack(state, params, grads, numbers)
	}
	if err := e.Team.Sum(ctx, e.buffer, failure); err != nil {
		return nil, err
	}

	rest := cursor(e.buffer)
	for _, t := range state {
		if values := rest.next(t.Nelements()); e.Team.Rank() != 0 {
			if err := t.SetF32(values); err != nil {
				return nil, err
			}
		}
	}
	sums := make(ggml.Gradients, len(params))
	for _, p := range params {
		if values, reached, shape := rest.next(p.Nelements()), rest.next(1)[0] > 0, p.Shape(); reached {
			sums[p] = e.Context.NewTensor(ggml.TypeF32, len(shape), shape[:])
			if err := sums[p].SetF32(values); err != nil {
				return nil, err
			}
		}
	}
	copy(numbers, rest)
	return sums, nil
}

func (e *Exchange) pack(state, params []*ggml.Tensor, grads ggml.Gradients, numbers []float32) (err error) {
	e.stateLength = elements(state)
	length := e.stateLength + elements(params) + len(params) + len(numbers)
	if cap(e.buffer) < length {
		if e.buffer, err = room.Make[float32](length); err != nil {
			return err
		}
	}
	e.buffer = e.buffer[:length]

	rest := cursor(e.buffer)
	put := func(t *ggml.Tensor, n int, given bool) {
		if values := rest.next(n); given {
			err = cmp.Or(err, t.ReadF32(values))
		} else {
			clear(values)
		}
	}
	for _, t := range state {
		put(t, t.Nelements(), e.Team.Rank() == 0)
	}
	for _, p := range params {
		put(grads[p], p.Nelements(), grads[p] != nil)
		rest.next(1)[0] = flag(grads[p] != nil)
	}
	copy(rest, numbers)
	return err
}

// Finite reports whether the last sums of gradients and numbers are free of NaN and infinity.
func (e *Exchange) Finite() bool {
	return !slices.ContainsFunc(e.buffer[e.stateLength:], func(v float32) bool { return v-v != 0 })
}

func elements(tensors []*ggml.Tensor) (n int) {
	for _, t := range tensors {
		n += t.Nelements()
	}
	return n
}

// cursor is what is left of a buffer.
type cursor []float32

func (c *cursor) next(n int) (values []float32) {
	values, *c = (*c)[:n], (*c)[n:]
	return values
}
