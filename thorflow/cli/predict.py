"""`thorflow predict`."""

from argparse import Namespace

from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.data.images import read_image
from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.sheet import place_in
from thorflow.distributed import cluster
from thorflow.distributed.jobs import PredictJob
from thorflow.distributed.plan import plan_cluster
from thorflow.registry.versions import ModelVersion, using_model
from thorflow.settings import ClusterSettings
from thorflow.storage.urls import absolute
from thorflow.tabular.rows import read_rows


def predict(arguments: Namespace, terminal: Terminal) -> Result:
    with using_model(arguments.model, arguments.store) as version:
        return _predict(version, arguments)


def _predict(version: ModelVersion, arguments: Namespace) -> Result:
    left_out = LeftOut()
    # A mistyped path or a bad row should not have to wait for MindSpore.
    if columns := version.ref.columns:
        places = [
            {"row": place_in(file, row.line)}
            for file in arguments.images
            for row in read_rows(absolute(file), columns, labelled=False, left_out=left_out)
        ]
        log_skipped(left_out.skipped())
    else:
        places = [{"image": image} for image in arguments.images if read_image(image).size]
    job = PredictJob(model=version.ref, images=tuple(map(absolute, arguments.images)))
    plan = plan_cluster(ClusterSettings(device=arguments.device, ranks=1))
    predictions = []
    for place, top in zip(places, cluster.predict(plan, job).top, strict=True):
        ranked = [{"label": label, "probability": probability} for label, probability in top]
        predictions.append({**place, **ranked[0], "top": ranked})
    result = {"model": str(version), "predictions": predictions}
    if columns:
        return result | {"skipped": [entry.model_dump() for entry in left_out.skipped()]}
    return result
