package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"github.com/ggml/ggml/internal/tabular"
	"github.com/ggml/ggml/nn"
)

const decimalUsage = "the `mark`, point or comma, that sets off decimals in a number such as 1,234 (default: as in the file's other numbers)"

// tableFlags are the flags of "ggml train" that only a table takes.
type tableFlags struct {
	target, task, decimal                string
	numbers, categories, ignore, missing []string
}

// columnFlags decide what a model makes of its columns.
var columnFlags = []string{"task", "numbers", "categories", "ignore", "missing"}

func (t *tableFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&t.target, "target", "", "the `column` of a CSV file to predict")
	flags.StringVar(&t.task, "task", "", "the `kind` of target, classification or regression (default: told from its values)")
	flags.StringSliceVar(&t.numbers, "numbers", nil, "`columns` to take as numbers")
	flags.StringSliceVar(&t.categories, "categories", nil, "`columns` to take as categories")
	flags.StringSliceVar(&t.ignore, "ignore", nil, "`columns` to leave out")
	flags.StringSliceVar(&t.missing, "missing", nil, "`texts` that stand for a missing value, besides an empty cell, NA and the like")
	flags.StringVar(&t.decimal, "decimal", "", decimalUsage)
}

func parseDecimal(name string) (tabular.Decimal, error) {
	decimal, ok := map[string]tabular.Decimal{
		"": tabular.Unknown, "point": tabular.Point, ".": tabular.Point, "comma": tabular.Comma, ",": tabular.Comma,
	}[name]
	if !ok {
		return 0, errors.New("--decimal must be point or comma")
	}
	return decimal, nil
}

func (t *tableFlags) options(seed uint64) (opts tabular.Options, err error) {
	opts = tabular.Options{Target: t.target, Seed: seed, Missing: t.missing, Kinds: map[string]tabular.Kind{}}
	named := map[tabular.Kind][]string{tabular.Number: t.numbers, tabular.Category: t.categories, tabular.LeftOut: t.ignore}
	switch t.task {
	case "":
	case "classification":
		named[tabular.Category] = append(named[tabular.Category], t.target)
	case "regression":
		named[tabular.Number] = append(named[tabular.Number], t.target)
	default:
		return opts, errors.New("--task must be classification or regression")
	}
	for kind, names := range named {
		for _, name := range names {
			if cmp.Or(opts.Kinds[name], kind) != kind {
				return opts, fmt.Errorf("the flags give the column %q two roles", name)
			}
			opts.Kinds[name] = kind
		}
	}
	opts.Decimal, err = parseDecimal(t.decimal)
	return opts, err
}

func (j *trainJob) trainOnTable(ctx context.Context) error {
	if j.given("model") {
		return errors.New("--model is for images; a table's model is chosen by cross-validation")
	}
	if j.data == "" {
		return errors.New("name a CSV file with --data")
	}
	opts, err := j.table.options(j.seed)
	if err != nil {
		return err
	}
	open := j.newTableModel
	if j.resume != "" {
		open = j.savedTableModel
	}
	model, data, err := open(ctx, opts)
	if err != nil {
		return err
	}
	defer model.Free()

	j.epochs = model.Epochs
	fmt.Fprintf(j.stdout, "training on %s: predictions are %.0f%% a network's, after %d epochs, and %.0f%% a linear model's\n",
		model.Network.Device().Name(), 100*model.Blend, model.Epochs, 100*(1-model.Blend))
	shown := accuracy
	if !model.Classifies() {
		shown = figure{"rmse", func(m nn.Metrics) float64 { return model.RMSE(m.Loss) }, func(v float64) string { return inUnitOf(model.Target, v) }}
	}
	const mostLines = 20
	err = j.fit(ctx, model.Network, shown, len(data.Train), (j.epochs-1)/mostLines+1, func(opts ...nn.FitOption) (nn.History, error) {
		return model.Fit(ctx, data, opts...)
	})
	if err != nil {
		return err
	}

	score, baseline, err := model.Score(ctx, data)
	if err != nil {
		return err
	}
	trivial := "the mean"
	if model.Classifies() {
		trivial = strconv.Quote(model.Target.Names[0])
	}
	fmt.Fprintf(j.stdout, "baseline %s %s (always %s)\ntest %[1]s %[4]s\n", shown.name, shown.format(baseline), trivial, shown.format(score))
	return nil
}

func (j *trainJob) newTableModel(ctx context.Context, opts tabular.Options) (*tabular.Model, *tabular.Data, error) {
	data, err := tabular.Read(ctx, j.data, opts, nil)
	if err == nil {
		err = j.describe(data)
	}
	if err != nil {
		return nil, nil, err
	}
	bar := newProgress(j.stderr, "cross-validating", 100)
	defer bar.finish()
	model, err := tabular.New(ctx, data, tabular.Recipe{Epochs: j.epochs, BatchSize: j.batchSize},
		func(done float64) { bar.set(int(100 * done)) }, nn.Device(j.device))
	return model, data, err
}

func (j *trainJob) savedTableModel(ctx context.Context, opts tabular.Options) (model *tabular.Model, data *tabular.Data, err error) {
	network, err := j.loadResumed(ctx, nn.Device(j.device))
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			network.Free()
		}
	}()
	if model, err = tabular.Open(network); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", j.resume, err)
	}
	if opts.Target = cmp.Or(opts.Target, model.Target.Name); !j.given("seed") {
		opts.Seed = model.Seed
	}
	// The same command must resume, so flags on columns are allowed if they decide as they did.
	known := model.Schema
	if j.anyGiven(columnFlags...) != "" || j.given("target") {
		known = nil
	}
	if data, err = tabular.Read(ctx, j.data, opts, known); err != nil {
		return nil, nil, err
	}
	model.Epochs, model.BatchSize = cmp.Or(j.epochs, model.Epochs), cmp.Or(j.batchSize, model.BatchSize)
	return model, data, j.describe(data)
}

// describe prints what was decided for each column.
func (j *trainJob) describe(data *tabular.Data) error {
	w := tabwriter.NewWriter(j.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%d rows to train on, and %d to test", len(data.Train), len(data.Test))
	if data.Unlabelled > 0 {
		fmt.Fprintf(w, "; %d more have no target", data.Unlabelled)
	}
	if data.Footer > 0 {
		fmt.Fprintf(w, "; the totals from line %d on are passed over", data.Footer)
	}
	task := "regression"
	if data.Classifies() {
		task = "classification"
	}
	fmt.Fprintf(w, "\n  %s\ttarget\t%s; %s\n", escaped(data.Target.Name), task, data.Target.Note)
	for _, c := range data.Columns {
		fmt.Fprintf(w, "  %s\t%s\t%s\n", escaped(c.Name), c.Kind, c.Note)
	}
	return w.Flush()
}
