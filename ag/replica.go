package ag

import (
	"bytes"
	"context"
	"fmt"
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

// A Group is processes that train one model together, as an mpi.World is. They are
// called ranks, and all make the same calls in the same order. A call gives up when its context ends.
type Group interface {
	// Rank returns the number of this process, from 0.
	Rank() int
	// Size returns the number of ranks.
	Size() int
	// Sum replaces values by their sums over all ranks, to the bit the same on each.
	Sum(ctx context.Context, values []float32) error
	// Broadcast returns the data of rank 0 on every rank.
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
}

// A Replica is one rank's copy of a model that a [Group] trains.
type Replica struct {
	c        *Context
	params   []*ggml.Tensor
	exchange training.Exchange
	steps    int
}

// Distribute makes the model of each rank a copy of the first rank's, and likewise
// the context's random generator and what the options name. So give it [Resumable]
// and [Metadata] as you would [Context.LoadModel], and only the first rank has to load a file.
// Models that are built differently are the same error on all ranks.
func (c *Context) Distribute(ctx context.Context, group Group, model Layer, opts ...CheckpointOption) (*Replica, error) {
	team, err := training.NewTeam(group)
	if err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, errNilContext
	}
	p, err := c.checkpoint(model, opts)
	if err = team.Agree(ctx, err); err != nil {
		return nil, err
	}
	facts := append(training.FactsOf("tensor", p.tensors()), training.Fact{What: "number of schedulers", Is: fmt.Sprint(len(p.schedulers))})
	if err := team.Compare(ctx, facts); err != nil {
		return nil, err
	}
	if err := team.Broadcast(ctx, p.marshal, p.unmarshal); err != nil {
		return nil, err
	}
	if err := team.Broadcast(ctx, c.source.MarshalBinary, c.source.UnmarshalBinary); err != nil {
		return nil, err
	}
	exchange := training.Exchange{Team: team, Context: c.GGML(), State: c.StateOf(model).Tensors()}
	return &Replica{c: c, params: model.Parameters().Tensors(), exchange: exchange, steps: p.optimizer.Steps()}, nil
}

func (p *checkpoint) marshal() ([]byte, error) {
	w, err := p.encode()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	_, err = w.WriteTo(&data)
	return data.Bytes(), err
}

func (p *checkpoint) unmarshal(data []byte) error {
	f, err := gguf.LoadBytes(data)
	if err != nil {
		return err
	}
	return p.read(f)
}

var errNilContext = fault.Invalid(ggml.ErrFreed, "the replica or the context.Context is nil")

// Share makes a loader yield only this rank's share of each batch, and nil for an empty one.
// Its batch size is that of all ranks together, which must have loaders of the same data.
func (r *Replica) Share(ctx context.Context, loader *DataLoader) error {
	if r == nil || r.c == nil || ctx == nil {
		return errNilContext
	}
	team := r.exchange.Team
	var misfit error
	if loader == nil || loader.c != r.c {
		misfit = fault.New(ggml.ErrUnsupported, "ag.Replica.Share needs a loader of the replica's context")
	}
	if err := team.Agree(ctx, misfit); err != nil {
		return err
	}
	err := team.Compare(ctx, []training.Fact{
		{What: "number of samples", Is: fmt.Sprint(loader.x.samples())},
		{What: "batch size", Is: fmt.Sprint(loader.batchSize)},
		{What: "use of NoShuffle", Is: fmt.Sprint(loader.inOrder)},
		{What: "use of KeepLast", Is: fmt.Sprint(loader.keepLast)},
	})
	if err == nil {
		loader.team = team
	}
	return err
}

// WithGradTape is [Context.WithGradTape] for the rank's share of a batch. forward returns
// a mean, over as many samples, or as much weight, as count says. With a count of 0 it is
// not called. Every rank gets the loss and the gradients of the mean over the whole batch,
// for the optimizer's StepWith, and the first rank's running statistics. Dropout draws other masks on each.
//
// A failure or the end of ctx on any rank is returned on all, as is [ErrDiverged].
func (r *Replica) WithGradTape(ctx context.Context, count float64, forward func() *ggml.Tensor) (float64, ggml.Gradients, error) {
	if r == nil || r.c == nil || ctx == nil {
		return 0, nil, errNilContext
	}
	var failure error
	if forward == nil || !(count >= 0 && count <= math.MaxFloat32) {
		failure = fault.Invalid(ggml.ErrUnsupported, "ag.Replica.WithGradTape needs a function, and a finite count of 0 or more")
	}
	total := []float32{float32(count)}
	if err := r.exchange.Team.Sum(ctx, total, failure); err != nil {
		return 0, nil, err
	}
	if total[0] == 0 {
		return 0, nil, fault.New(ggml.ErrShape, "no rank has any samples for this step")
	}

	loss, grads := []float32{0}, ggml.Gradients(nil)
	if count > 0 {
		part := r.c.Scale(r.withOwnSeed(forward), float32(count)/total[0])
		if grads, failure = training.Gradients(part, r.params); failure == nil {
			failure = part.ReadF32(loss)
		}
	}
	grads, err := r.exchange.Sum(ctx, r.params, grads, loss, failure)
	if err != nil {
		return 0, nil, err
	}
	if !r.exchange.Finite() {
		return 0, nil, ErrDiverged
	}
	r.steps++
	return float64(loss[0]), grads, nil
}

// withOwnSeed calls forward with random numbers of this rank and step. It leaves the
// context's generator as it was, so that all ranks go on to shuffle alike.
func (r *Replica) withOwnSeed(forward func() *ggml.Tensor) *ggml.Tensor {
	common := r.c.source
	defer func() { r.c.source = common }()
	r.c.SetSeed(r.exchange.Team.Seed(r.c.source.Uint64() + uint64(r.steps)))
	return forward()
}
