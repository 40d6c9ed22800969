package api

import (
	"encoding/json"
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func TestAnOptionOfTheOtherOptimizerIsLogged(t *testing.T) {
	var log strings.Builder
	ggml.SetLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})))
	defer ggml.SetLogger(nil)
	logged := func(_ any, err error) string {
		require.NoError(t, err)
		defer log.Reset()
		return log.String()
	}

	params := []*ggml.Tensor{dynamicWorkbench(t).param(1)}
	assert.Contains(t, logged(ggml.NewAdam(params, ggml.Momentum(0.9))), "Adam ignores the option Momentum")
	assert.Contains(t, logged(ggml.NewSGD(params, ggml.Betas(0.9, 0.999))), "SGD ignores the option Betas")
	assert.Contains(t, logged(ggml.NewSGD(params, ggml.Epsilon(1e-6))), "SGD ignores the option Epsilon")
	assert.Contains(t, logged(newOptRig(t, "cpu", 1, 1).opt(ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, 1, ggml.Betas(0, 0)), nil), "Betas")
	assert.Regexp(t, "(?s)Betas.*Epsilon", logged(ggml.NewSGD(params, ggml.Betas(0.9, 0.999), ggml.Epsilon(1e-6))))
	assert.Empty(t, logged(ggml.NewAdam(params, ggml.Betas(0.5, 0.5), ggml.Epsilon(1e-6))))
	assert.Empty(t, logged(ggml.NewSGD(params, ggml.Momentum(0.9))))
}

func TestABadSettingOfTrainingIsNotCalledAShape(t *testing.T) {
	r := newOptRig(t, "cpu", 1, 1)
	o := r.opt(ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, 1)
	failure := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"the learning rate is -1":   failure(ggml.NewAdam(r.params, ggml.LearningRate(-1))),
		"the momentum is 2":         failure(ggml.NewSGD(r.params, ggml.Momentum(2))),
		"the learning rate is NaN":  o.SetLR(math.NaN()),
		"there cannot be -1 epochs": failure(o.Fit(t.Context(), r.dataset, -1, 0)),
		"the validation split is 1": failure(o.Fit(t.Context(), r.dataset, 1, 1)),
	} {
		require.ErrorIs(t, err, ggml.ErrShape)
		assert.Contains(t, err.Error(), cause)
		assert.NotContains(t, err.Error(), "shape")
	}
}

func TestOptHistoryAsJSON(t *testing.T) {
	nan := math.NaN()
	text, err := json.Marshal([]ggml.OptEpochLog{{Epoch: 1, TrainLoss: 0.5, TrainAccuracy: 1, ValLoss: nan, ValAccuracy: nan}})
	require.NoError(t, err)
	assert.JSONEq(t, `[{"Epoch":1,"TrainLoss":0.5,"TrainAccuracy":1,"ValLoss":null,"ValAccuracy":null}]`, string(text))
	var history []ggml.OptEpochLog
	require.NoError(t, json.Unmarshal(text, &history))
	assert.Equal(t, 0.5, history[0].TrainLoss)
	assert.True(t, math.IsNaN(history[0].ValLoss))
}
