package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/training"
	"github.com/ggml/ggml/mpi"
	"github.com/ggml/ggml/nn"
)

// runOnRanks is run as one rank of an MPI job. The first speaks for all.
func (j *trainJob) runOnRanks(ctx context.Context) (err error) {
	// A scheduler signals every process, and the launcher passes its own signal on. The second must not end the saving.
	further := make(chan os.Signal, 1)
	signal.Notify(further, syscall.SIGTERM)
	defer signal.Stop(further)

	if j.world, err = mpi.Init(); err != nil {
		return err
	}
	defer j.world.Close() // if that fails, so has the job
	if j.team, err = training.NewTeam(j.world); err != nil {
		return err
	}
	if j.team.Rank() != 0 {
		j.stdout, j.stderr = io.Discard, io.Discard
	}
	j.device = deviceOfRank(j.device, j.world.LocalRank())
	fmt.Fprintf(j.stdout, "MPI ranks: %d; threads of the first: %d\n", j.team.Size(), ggml.GetNThreads())

	// The launcher ends all ranks once one has failed and left, so the error is printed before any does.
	if status := report(j.team.Conclude(ctx, j.run(ctx)), j.stderr); status != 0 {
		return exitStatus(status)
	}
	return nil
}

// deviceOfRank spreads the ranks of a machine over its GPUs, unless the user has named one.
func deviceOfRank(device string, localRank int) string {
	if !strings.EqualFold(device, "auto") && !strings.EqualFold(device, "cuda") {
		return device
	}
	gpus, err := ggml.BackendRegByName("CUBLAS")
	if err != nil || gpus.DevCount() < 2 {
		return device
	}
	return fmt.Sprint("CUBLAS", localRank%gpus.DevCount())
}

// loadResumed loads the model of --resume, whose file only the first rank has to see.
func (j *trainJob) loadResumed(ctx context.Context, opts ...nn.CompileOption) (model *nn.Model, err error) {
	if j.team == nil {
		return nn.LoadModel(j.resume, opts...)
	}
	err = j.team.Broadcast(ctx, func() (data []byte, err error) {
		if model, err = nn.LoadModel(j.resume, opts...); err != nil {
			return nil, err
		}
		return model.MarshalBinary()
	}, func(data []byte) (err error) {
		model, err = nn.UnmarshalModel(data, opts...)
		return err
	})
	if err != nil {
		model.Free()
		return nil, err
	}
	return model, nil
}

// distributed returns the option that makes Fit use all ranks, or nil without --mpi.
func (j *trainJob) distributed() nn.FitOption {
	if j.world == nil {
		return nil
	}
	return nn.Distributed(j.world)
}
