package conformance

import (
	"errors"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

func init() {
	register(map[string]handler{
		"ag_dataloader": agDataLoader,
		"$n_batches":    direct((*agCursor).NBatches),
		"$reset":        func(c *call) (any, error) { return direct((*agCursor).reset).returning(1)(c) }, // the new position
		"$has_next":     direct((*agCursor).hasNext),
		"$next_batch":   func(c *call) (any, error) { return arg[*agCursor](c, "self").next(c) },
		"$epoch":        func(c *call) (any, error) { return arg[*agCursor](c, "self").epoch(c) },
	})
}

// agCursor gives a loader ggmlR's interface, which hands out one batch at a time.
type agCursor struct {
	*ag.DataLoader
	x, y    *ggml.Tensor
	batches [][2]*ggml.Tensor // of the present epoch
	taken   int
}

func agDataLoader(c *call) (any, error) {
	a, x, y := agOf(c).context, agOperand(c, "x"), agOperand(c, "y")
	if !arg[bool](c, "col_major") {
		if x = a.Transpose(x); y != nil {
			y = a.Transpose(y)
		}
	}
	var order ag.LoaderOption
	if !arg[bool](c, "shuffle") {
		order = ag.NoShuffle()
	}
	loader, err := a.DataLoader(x, y, arg[int](c, "batch_size"), order)
	cursor := &agCursor{DataLoader: loader, x: x, y: y}
	cursor.reset()
	return cursor, err
}

func (cursor *agCursor) reset() {
	cursor.batches, cursor.taken = nil, 0
	for x, y := range cursor.Epoch() {
		cursor.batches = append(cursor.batches, [2]*ggml.Tensor{x, y})
	}
}

func (cursor *agCursor) hasNext() bool { return cursor.taken < len(cursor.batches) }

func (cursor *agCursor) next(c *call) (object, error) {
	if !cursor.hasNext() {
		return nil, errors.New("no more batches")
	}
	var batch object
	for i, t := range cursor.batches[cursor.taken] {
		if t != nil {
			shown, err := agResult(c, t)
			if err != nil {
				return nil, err
			}
			batch = append(batch, field{[]string{"x", "y"}[i], shown})
		}
	}
	cursor.taken++
	return batch, nil
}

func (cursor *agCursor) epoch(c *call) (batches []any, err error) {
	for cursor.reset(); cursor.hasNext(); {
		batch, err := cursor.next(c)
		if err != nil {
			return nil, err
		}
		batches = append(batches, batch)
	}
	return batches, nil
}

func (cursor *agCursor) fields(made *call) map[string]any {
	n := cursor.x.Shape()[1]
	fields := map[string]any{"x": agMatrix(cursor.x), "y": nil, "n": n, "pos": 1 + cursor.taken*arg[int](made, "batch_size")}
	if cursor.y != nil {
		fields["y"] = agMatrix(cursor.y)
	}
	order := make([]int, n) // a shuffled one is recorded loosely, since the random numbers are not R's
	for i := range order {
		order[i] = i + 1
	}
	fields["order"] = order
	return fields
}
