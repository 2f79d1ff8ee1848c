"""Runs `finetune` on a source's train folder alone, and checks its probabilities on val.

Thorflow holds out its own validation data, so no photo in val plays any part in the run. A stopped
command continues where it was.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.calibration import calibration_curve

import thorflow
from benchmarks.finetune.trials import Json, kept
from thorflow.errors import InputError
from thorflow.workloads.predicting.predictor import Predictor

THORFLOW = Path(sys.executable).with_name("thorflow")
PRECISIONS = (0.9, 0.95)


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """By scikit-learn's curve, and not by the code that it checks."""
    accuracy, mean_confidence = calibration_curve(right, confidence, n_bins=bins, pos_label=True)
    sizes = np.histogram(confidence, bins, (0, 1))[0]
    return float(np.average(np.abs(accuracy - mean_confidence), weights=sizes[sizes > 0]))


def noise(confidence: np.ndarray) -> float:
    """The error that perfectly true probabilities would show on this many photos, on average."""
    draws = np.random.default_rng(0).random((200, len(confidence))) < confidence
    return float(np.mean([calibration_error(confidence, right) for right in draws]))


def check(model: Predictor, photos: Path) -> Json:
    answers = model.predict(photos, top=len(model.classes))
    truth = np.array([model.classes.index(Path(each["image"]).parent.name) for each in answers])
    right = np.array([model.classes.index(each["label"]) for each in answers]) == truth
    confidence = np.array([each["probability"] for each in answers])
    raw = softmax(raw_logits(model, answers), axis=1)
    result = {
        "photos": len(answers),
        "top1": right.mean(),
        "ece": calibration_error(confidence, right),
        "ece_15_bins": calibration_error(confidence, right, 15),
        "ece_of_noise": noise(confidence),
        "raw_top1": (raw.argmax(1) == truth).mean(),
        "raw_ece": calibration_error(raw.max(1), raw.argmax(1) == truth),
    }
    for precision in PRECISIONS:
        try:
            found = model.threshold_for(precision)
        except InputError:  # Its validation data does not show that much.
            continue
        sure = confidence >= found.threshold
        result |= {
            f"{precision}_promised_share": found.share,
            f"{precision}_share": sure.mean(),
            f"{precision}_precision": right[sure].mean(),
        }
    return result


def raw_logits(model: Predictor, answers: list[Json]) -> np.ndarray:
    calibration = model.model.calibration
    assert calibration is not None
    by_class = [{rank["label"]: rank["probability"] for rank in each["top"]} for each in answers]
    calibrated = np.log([[row[name] for name in model.classes] for row in by_class])
    return (calibrated - calibration.offsets) / calibration.scale


def trial(source: Path, store: Path, seed: int) -> Json:
    settings = {
        "data.source": source / "train",
        "store": store,
        "name": f"seed-{seed}",
        "run_id": "only",
        "seed": seed,
        "data.split_seed": seed,
    }
    assignments = [f"--set={key}={value}" for key, value in settings.items()]
    run = json.loads(subprocess.check_output([THORFLOW, "run", "finetune", *assignments, "--json"]))
    result = check(thorflow.load(run["model_url"], device="CPU"), source / "val")
    result["reported_ece"] = run["metrics"]["ece"]
    return {name: round(float(value), 4) for name, value in result.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("source", type=Path, help="with train/<class>/ and val/<class>/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/calibration"))
    arguments = parser.parse_args()
    source = arguments.source.absolute()
    work = arguments.work.absolute() / source.name
    work.mkdir(parents=True, exist_ok=True)
    results = [
        kept(work / "results.jsonl", {"seed": seed}, partial(trial, source, work / "store", seed))
        for seed in arguments.seeds
    ]
    for name in dict.fromkeys(name for result in results for name in result):
        print(f"{name:22}", *(f"{result.get(name, '-'):>8}" for result in results))


if __name__ == "__main__":
    main()
