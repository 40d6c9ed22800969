package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ggml/ggml/internal/demo/classifier"
	"github.com/ggml/ggml/internal/demo/dataset"
	"github.com/ggml/ggml/nn"
)

func (j *trainJob) trainOnImages(ctx context.Context) error {
	epochs, batchSize := 20, 32
	if j.data != "" {
		epochs, batchSize = 5, 128
	}
	j.epochs, j.batchSize = cmp.Or(j.epochs, epochs), cmp.Or(j.batchSize, batchSize)
	data, err := dataset.Load(j.data)
	if err != nil {
		return err
	}
	model, err := j.openModel(ctx, data)
	if err != nil {
		return err
	}
	defer model.Free()

	if data.Credit != "" {
		fmt.Fprintln(j.stdout, "data:", data.Credit)
	}
	fmt.Fprintf(j.stdout, "training on %s: %d images of %d x %d in %d classes, and %d more to test\n",
		model.Device().Name(), data.Train.Len(), data.Train.Width, data.Train.Height, data.Classes(), data.Test.Len())
	err = j.fit(ctx, model, accuracy, data.Train.Len(), 1, func(opts ...nn.FitOption) (nn.History, error) {
		return model.Fit(ctx, nn.Values(data.Train.Pixels), nn.Labels(data.Train.Labels), append(opts,
			nn.Epochs(j.epochs), nn.BatchSize(j.batchSize), nn.Resume(),
			nn.ValidationData(nn.Values(data.Test.Pixels), nn.Labels(data.Test.Labels)))...)
	})
	if err != nil {
		return err
	}
	return reportAccuracy(ctx, j.stdout, model, data.Test)
}

func (j *trainJob) openModel(ctx context.Context, data *dataset.Dataset) (*nn.Model, error) {
	fresh, err := classifier.New(j.model, data.Train.Width, data.Train.Height, data.Classes())
	if err != nil {
		return nil, err
	}
	opts := []nn.CompileOption{nn.Device(j.device)}
	if j.resume == "" || j.given("seed") {
		opts = append(opts, nn.Seed(j.seed))
	}
	if j.resume == "" {
		return fresh, fresh.Compile(opts...)
	}

	saved, err := j.loadResumed(ctx, opts...)
	if err != nil {
		return nil, err
	}
	err = checkFits(saved, j.resume, data)
	if err == nil && j.given("model") && !slices.Equal(layerKinds(saved), layerKinds(fresh)) {
		err = fmt.Errorf("%s holds another architecture than --model %s; leave --model out to resume it", j.resume, j.model)
	}
	if err != nil {
		saved.Free()
		return nil, err
	}
	return saved, nil
}

func layerKinds(m *nn.Model) (kinds []string) {
	layers, _ := m.Layers() // a model that has none matches no other
	for _, l := range layers {
		kinds = append(kinds, l.Kind)
	}
	return kinds
}
