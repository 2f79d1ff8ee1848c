"""`thorflow predict`."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import TextIO

from thorflow.cli.parameters import Device
from thorflow.cli.prediction_files import check_output, prediction_file
from thorflow.cli.summaries import Result
from thorflow.data.sources.samples import printable
from thorflow.errors import InputError
from thorflow.storage.urls import absolute, refuse_credentials
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.predicting.loading import load_predictor
from thorflow.workloads.predicting.omissions import Omissions
from thorflow.workloads.predicting.predictor import Predictor
from thorflow.workloads.predictions import Json

_REPORT_SECONDS = 10

log = logging.getLogger(__name__)


def predict(
    model: str,
    urls: list[str],
    store: str,
    device: Device,
    output: str | None = None,
    screen: TextIO | None = None,
    draw: str | None = None,
    precision: float | None = None,
) -> Result:
    """Predictions go to `output`, or else to `screen`, as they come, or else into the result."""
    for url in urls:
        refuse_credentials(url)
    if output is not None:
        check_output(output)
    with load_predictor(model, store, device) as predictor:
        workload = workload_named(predictor.model.workload)
        omissions = _Omissions(urls)
        result: Result = {"model": predictor.name, "workload": workload.name}
        predictions = predictor.stream(urls, precision=precision, omissions=omissions)
        if precision is not None:
            result |= _threshold(predictor, precision, workload.measure.unit)
            predictions = _counting_unsure(predictions, result)
        if draw is not None:
            predictor.draw_into(draw)
        if output is not None:
            with prediction_file(output, workload.predictions, predictor.classes) as write:
                count = _deliver(predictions, write, omissions, output)
            result["output"] = absolute(output)
        elif screen is not None:

            def show(prediction: Json) -> None:
                print(printable(workload.predictions.describe(prediction)), file=screen)

            count = _deliver(predictions, show, omissions)
            if omissions.failed:
                log.warning("%s file(s) could not be read.", f"{omissions.failed:,}")
        else:
            result["predictions"] = []
            count = _deliver(predictions, result["predictions"].append, omissions)
    skipped = [entry.model_dump() for entry in omissions.skipped]
    return result | {"count": count, "failed": omissions.failed, "skipped": skipped}


def _threshold(predictor: Predictor, precision: float, unit: str) -> Result:
    found = predictor.threshold_for(precision)
    log.info(
        "For a precision of %g%%, a label needs a probability of %.1f%%. That answers %.0f%% of "
        "the validation %s.",
        *(100 * precision, 100 * found.threshold, 100 * found.share, unit),
    )
    return asdict(found) | {"unsure": 0}


def _counting_unsure(predictions: Iterable[Json], result: Result) -> Iterator[Json]:
    for prediction in predictions:
        result["unsure"] += prediction["unsure"]
        yield prediction


class _Omissions(Omissions):
    def __init__(self, urls: list[str]) -> None:
        super().__init__()
        self._urls = urls

    def unreadable(self, path: str, error: InputError) -> None:
        if self._urls == [path]:  # There is nothing to go on with.
            raise InputError(printable(str(error))) from error
        super().unreadable(path, error)


def _deliver(
    predictions: Iterable[Json],
    write: Callable[[Json], None],
    omissions: Omissions,
    output: str | None = None,
) -> int:
    count = 0
    reported = time.monotonic()
    try:
        for prediction in predictions:
            write(prediction)
            count += 1
            if output and time.monotonic() - reported > _REPORT_SECONDS:
                log.info("%s predictions so far.", f"{count:,}")
                reported = time.monotonic()
    except InputError:
        raise
    except BaseException:
        if output:
            log.warning("%s is unfinished: it has at most %s predictions.", output, f"{count:,}")
        raise
    if omissions.failed and not count:
        raise InputError(f"Nothing could be read. {printable(omissions.first_error)}")
    return count
