package main

import (
	"context"

	"github.com/ggml/ggml/internal/demo/classifier"
	"github.com/ggml/ggml/internal/demo/dataset"
	"github.com/ggml/ggml/nn"
)

// epoch trains a new model of the "ggml train" command once over the first so many images.
func epoch(architecture string, count int) setup {
	return func(r rig) (workload, error) {
		data, err := dataset.Load(r.images)
		if err != nil {
			return workload{}, err
		}
		all := data.Train
		count = min(count, all.Len())
		pixels, labels := nn.Values(all.Pixels[:count*all.Width*all.Height]), nn.Labels(all.Labels[:count])
		var history nn.History
		return workload{
			run: func() error {
				model, err := classifier.New(architecture, all.Width, all.Height, data.Classes())
				if err != nil {
					return err
				}
				defer model.Free()
				if err := model.Compile(nn.Backend(r.backend), nn.Seed(1)); err != nil {
					return err
				}
				history, err = model.Fit(context.Background(), pixels, labels, nn.BatchSize(128))
				return err
			},
			check: func() (float64, error) { return history[0].Train.Loss, nil },
		}, nil
	}
}
