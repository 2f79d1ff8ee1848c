"""Runs `wide-deep` untouched on a CSV file, beside scikit-learn's boosted trees."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from sklearn import ensemble, metrics

from benchmarks.finetune import trials


def boosted_trees(train: pd.DataFrame, val: pd.DataFrame, label: str, seed: int) -> dict:
    is_number = pd.api.types.is_numeric_dtype(train[label])
    kind = ensemble.HistGradientBoostingRegressor
    if not is_number:
        kind = ensemble.HistGradientBoostingClassifier
    trees = kind(categorical_features="from_dtype", random_state=seed)
    answers = trees.fit(train.drop(columns=label), train[label]).predict(val.drop(columns=label))
    if not is_number:
        return {"top1": metrics.accuracy_score(val[label], answers)}
    return {
        "mae": metrics.mean_absolute_error(val[label], answers),
        "rmse": metrics.root_mean_squared_error(val[label], answers),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("label")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table).drop_duplicates()
    table = table.astype(dict.fromkeys(table.select_dtypes("object"), "category"))
    changes = dict(each.split("=", 1) for each in arguments.settings)
    for seed in arguments.seeds:
        val = table.sample(frac=0.2, random_state=seed)
        train = table.drop(val.index)
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "rows")).mkdir()
            train.to_csv(source / "train.csv", index=False)
            val.to_csv(source / "val.csv", index=False)
            own = changes | {"data.table.label": arguments.label, "seed": seed}
            ours = trials.ours(source, Path(folder, "store"), own, "wide-deep")
        theirs = boosted_trees(train, val, arguments.label, seed)
        scores = ", ".join(f"{key} {ours[key]:.4g} and {theirs[key]:.4g}" for key in theirs)
        print(f"Seed {seed}, Thorflow and the trees: {scores}. {ours['seconds']} s", flush=True)


if __name__ == "__main__":
    main()
