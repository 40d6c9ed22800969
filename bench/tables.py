"""Measures "ggml train" on tables, and prints the figures of docs/tables.md. It needs pandas and scikit-learn.

    python3 bench/tables.py quality [FILE.csv:TARGET ...]   scores beside a linear model, on the same splits
    python3 bench/tables.py scale                           time and memory on 50 columns, up to a million rows
"""

import argparse
import os
import random
import subprocess
import tempfile
from pathlib import Path

BENCH = Path(__file__).resolve().parent


def build(folder, package, out):
    subprocess.run(["go", "build", "-C", folder, "-o", out, package], check=True)
    return out


def train(ggml, flags):
    """Returns the name and the value of the last line's figure, and what the process used."""
    one_thread = dict(os.environ, GOMAXPROCS="1")
    with subprocess.Popen([ggml, "train", *flags], stdout=subprocess.PIPE, text=True, env=one_thread) as process:
        words = process.stdout.read().split()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"ggml train {' '.join(flags)} failed")
    return words[-2], float(words[-1]), usage


def linear_score(table, target, test_rows, figure):
    from sklearn import compose, impute, linear_model, metrics, pipeline, preprocessing

    x, y = table.drop(columns=target), table[target]
    numbers = list(x.select_dtypes("number"))
    categories = [name for name in x if name not in numbers and x[name].nunique() < len(x) / 2]
    features = compose.make_column_transformer(
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), numbers),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), categories),
    )
    linear, score = linear_model.Ridge(), metrics.root_mean_squared_error
    if figure == "accuracy":
        linear, score = linear_model.LogisticRegression(max_iter=1000), metrics.accuracy_score
    model = pipeline.make_pipeline(features, linear).fit(x.drop(test_rows), y.drop(test_rows))
    return score(y[test_rows], model.predict(x.loc[test_rows]))


def quality(ggml, folder, named, seeds):
    # Imported here, since a child's peak memory starts at its parent's, which would spoil "scale".
    import pandas
    from sklearn import datasets

    heldout = build(BENCH, "./internal/heldout", folder / "heldout")
    tables = [given.rsplit(":", 1) for given in named]
    for name in ("iris", "wine", "breast_cancer", "diabetes"):
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(folder / f"{name}.csv", index=False)
        tables.append((str(folder / f"{name}.csv"), "target"))
    print("| Table | Rows | Figure | Ours | Linear model |\n|---|---|---|---|---|")
    for path, target in tables:
        table = pandas.read_csv(path).dropna(subset=target).reset_index(drop=True)
        ours = linear = 0
        for seed in range(1, seeds + 1):
            flags = ["--data", path, "--target", target, "--seed", str(seed)]
            figure, score, _ = train(ggml, flags)
            test_rows = [int(row) for row in subprocess.check_output([heldout, *flags]).split()]
            ours += score / seeds
            linear += linear_score(table, target, test_rows, figure) / seeds
        print(f"| {Path(path).stem} | {len(table)} | {figure} | {ours:.3g} | {linear:.3g} |", flush=True)


def write_table(path, rows):
    """Writes 45 numbers, 4 categories, and a class that depends on both and on a product."""
    draw = random.Random(1)
    numbers = [f"{draw.gauss(0, 1):.3f}" for _ in range(10_000)]
    with open(path, "w") as file:
        print(*(f"x{i}" for i in range(45)), *(f"k{i}" for i in range(4)), "target", sep=",", file=file)
        for _ in range(rows):
            x, k = draw.choices(numbers, k=45), draw.choices("abcdefghijklmnopqrst", k=4)
            score = float(x[0]) * float(x[1]) + float(x[2]) + (k[0] < "k") + draw.gauss(0, 0.3)
            file.write(",".join([*x, *k, "high" if score > 0.5 else "low"]) + "\n")


def scale(ggml, folder):
    print("| Rows | Processor time | Peak memory | Accuracy |\n|---|---|---|---|")
    for rows in (10_000, 100_000, 1_000_000):
        write_table(folder / "large.csv", rows)
        _, accuracy, usage = train(ggml, ["--data", str(folder / "large.csv"), "--target", "target"])
        print(f"| {rows:,} | {usage.ru_utime + usage.ru_stime:.0f} s | {usage.ru_maxrss >> 10} MiB | {accuracy:.3f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("quality", "scale"))
    parser.add_argument("tables", nargs="*", metavar="FILE.csv:TARGET", help="tables besides those of scikit-learn")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ggml = build(BENCH.parent, "./cmd/ggml", folder / "ggml")
        if args.part == "quality":
            quality(ggml, folder, args.tables, args.seeds)
        else:
            scale(ggml, folder)


if __name__ == "__main__":
    main()
