package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/demo/classifier"
	"github.com/ggml/ggml/internal/demo/dataset"
	"github.com/ggml/ggml/internal/training"
	"github.com/ggml/ggml/mpi"
	"github.com/ggml/ggml/nn"
)

// asRank is the engine of the processes that twoRanks launches. In place of a case they are given a number of runs.
const asRank engine = "rank"

const (
	rankImages = 6_400
	// studyRounds is how often one rank and two take turns, in the job that compares them.
	studyRounds = 9
)

// rankReport is what the first rank prints.
type rankReport struct {
	Seconds, Loss float64 // of an epoch
	Note          string
}

// launcherAndImages returns whichever is missing of what the case needs.
func launcherAndImages(in inputs) string {
	if _, err := exec.LookPath("mpiexec"); err != nil {
		return "mpiexec on PATH"
	}
	return in.images
}

// twoRanks is the CNN's epoch on two MPI ranks of one thread each. Every sample is a job of its own, which keeps the time.
func twoRanks(r rig) (workload, error) {
	self, err := os.Executable()
	if err != nil {
		return workload{}, err
	}
	launch := func(runs int) (report rankReport, err error) {
		job := exec.Command("mpiexec", slices.Concat([]string{"-n", "2", self, "--serve", string(asRank)}, r.flags(), []string{strconv.Itoa(runs)})...)
		job.Env, job.Stderr = append(os.Environ(), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"), os.Stderr
		output, err := job.Output()
		if err != nil {
			return report, err
		}
		err = json.Unmarshal(output, &report)
		return report, err
	}
	study, err := launch(0)
	return workload{
		measure: func(runs int) (float64, error) {
			report, err := launch(runs)
			return report.Seconds, err
		},
		check: func() (float64, error) { return study.Loss, nil },
		note:  func() string { return study.Note },
	}, err
}

// rank is one process of a job of twoRanks.
type rank struct {
	world   *mpi.World
	backend *ggml.Backend
	data    *dataset.Dataset
	loss    float64
}

// serveRank times so many epochs or, for 0, compares two ranks with one and times the exchange.
func serveRank(count string, in inputs, out io.Writer) (err error) {
	runs, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	var r rank
	if r.world, err = mpi.Init(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.world.Close()) }()
	if r.backend, err = ggml.BackendCPUInit(ggml.Threads(1)); err != nil {
		return err
	}
	if r.data, err = dataset.Load(in.images); err != nil {
		return err
	}
	together := func() error { return r.epoch(1, nn.Distributed(r.world)) }
	if err := together(); err != nil { // as the other contenders are warm
		return err
	}
	report := rankReport{Loss: r.loss}
	if runs > 0 {
		report.Seconds, err = r.time(runs, together)
	} else {
		report.Note, err = r.study(together)
	}
	if err != nil || r.world.Rank() != 0 {
		return err
	}
	return json.NewEncoder(out).Encode(report)
}

// time returns the seconds that f takes, from when both ranks are ready.
func (r *rank) time(runs int, f func() error) (float64, error) {
	if err := r.world.Sum(context.Background(), nil); err != nil {
		return 0, err
	}
	return workload{run: f}.time(runs)
}

func (r *rank) newModel() (*nn.Model, error) {
	model, err := classifier.New(classifier.CNN, r.data.Train.Width, r.data.Train.Height, r.data.Classes())
	if err != nil {
		return nil, err
	}
	return model, model.Compile(nn.Backend(r.backend), nn.Seed(1))
}

// epoch trains on one of so many parts of each batch.
func (r *rank) epoch(parts int, distributed nn.FitOption) error {
	model, err := r.newModel()
	if err != nil {
		return err
	}
	defer model.Free()
	all, images := r.data.Train, rankImages/parts
	history, err := model.Fit(context.Background(), nn.Values(all.Pixels[:images*all.Width*all.Height]), nn.Labels(all.Labels[:images]),
		nn.BatchSize(128/parts), distributed)
	if err == nil {
		r.loss = history[0].Train.Loss
	}
	return err
}

func (r *rank) study(together func() error) (string, error) {
	alone := func() error {
		if r.world.Rank() != 0 {
			return nil
		}
		return r.epoch(1, nil)
	}
	apart := func() error { return errors.Join(r.epoch(2, nil), r.world.Sum(context.Background(), nil)) }
	var gains, ceilings []float64
	for range studyRounds {
		one, err := r.time(1, alone)
		if err != nil {
			return "", err
		}
		two, err := r.time(1, together)
		if err != nil {
			return "", err
		}
		halves, err := r.time(1, apart)
		if err != nil {
			return "", err
		}
		gains, ceilings = append(gains, one/two), append(ceilings, one/halves)
	}
	exchange, err := r.timeExchange()
	gain := spreadOf(gains)
	return fmt.Sprintf("**%s** (%s–%s) times as fast as one rank, and two that exchange nothing %s; %s",
		figure(gain.median), figure(gain.low), figure(gain.high), figure(spreadOf(ceilings).median), exchange), err
}

// timeExchange times that of gradients as large as the CNN's, with the copies into and out of its buffer, and then MPI's part of it.
func (r *rank) timeExchange() (string, error) {
	model, err := r.newModel()
	if err != nil {
		return "", err
	}
	defer model.Free()
	layers, err := model.Layers()
	if err != nil {
		return "", err
	}
	c, err := ggml.Init(0, ggml.Dynamic(r.backend))
	if err != nil {
		return "", err
	}
	defer c.Free()
	team, err := training.NewTeam(r.world)
	if err != nil {
		return "", err
	}
	var params []*ggml.Tensor
	var flat []float32
	for _, l := range layers {
		for _, w := range l.Weights {
			params, flat = append(params, c.NewTensor1D(ggml.TypeF32, w.Tensor.Nelements())), append(flat, make([]float32, w.Tensor.Nelements())...)
		}
	}

	ctx, exchange := context.Background(), training.Exchange{Team: team, Context: c}
	var whole, ofMPI []float64
	for range 100 {
		grads := ggml.Gradients{}
		for _, p := range params {
			if grads[p] = c.Neg(p); err == nil {
				err = c.Eval(grads[p])
			}
		}
		seconds, exchanged := r.time(1, func() error {
			_, err := exchange.Sum(ctx, params, grads, nil, err)
			return err
		})
		inMPI, summed := r.time(1, func() error { return team.Sum(ctx, flat, nil) })
		if err := errors.Join(exchanged, summed); err != nil {
			return "", err
		}
		whole, ofMPI = append(whole, seconds), append(ofMPI, inMPI)
	}
	return fmt.Sprintf("exchanging %.1f MB takes at best %s, of which %s in MPI",
		float64(4*len(flat))/1e6, duration(slices.Min(whole)), duration(slices.Min(ofMPI))), nil
}
