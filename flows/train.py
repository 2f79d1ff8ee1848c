"""prepare_dataset → set_up_cluster → train_model → evaluate_model → publish_model"""

from typing import Any, Literal

from prefect import flow
from prefect.runtime import flow_run

from thorflow.distributed.cluster import keep_ranks
from thorflow.distributed.jobs import DatasetRef, EvaluateJob
from thorflow.distributed.plan import plan_cluster
from thorflow.recipes.load import load_settings, require_source
from thorflow.settings import Architecture
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.publish_model import Publication, publish_model
from thorflow.tasks.set_up_cluster import set_up_cluster
from thorflow.tasks.stage import log, send_logs_to_prefect
from thorflow.tasks.train_model import train_model


class RunSummary(Publication):
    run_id: str
    name: str
    store: str
    steps: int
    train_seconds: float
    top1: float
    top5: float
    val_samples: int
    example_image: str


@flow(persist_result=False)
def train(
    recipe: str = "demo",
    data_source: str | None = None,
    store: str | None = None,
    name: str | int | None = None,
    run_id: str | int | None = None,
    seed: int | None = None,
    model_name: Architecture | None = None,
    optimizer_name: Literal["thor", "sgd"] | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    device: Literal["auto", "Ascend", "GPU", "CPU"] | None = None,
    ranks: int | None = None,
    overrides: dict[str, Any] | None = None,
) -> RunSummary:
    """Train a model, evaluate it and publish it. An empty parameter keeps the recipe's value.

    Args:
        recipe: The name of a shipped recipe, or the path or URL of a YAML file.
        data_source: Folder or URL with images in train/CLASS/ and val/CLASS/.
        store: Folder or URL for datasets, checkpoints and models.
        name: Name under which the model is published.
        run_id: Give an earlier run's id to continue it. By default, this flow run's id.
        seed: Decides the first weights, the order of the images and their augmentation.
        model_name: The network.
        optimizer_name: THOR, or momentum SGD.
        epochs: Passes over the training images. May be fractional.
        batch_size: Images in a step, over all ranks.
        device: `auto` is Ascend if present, else GPU, else CPU.
        ranks: Processes that train together. It must divide the batch size.
        overrides: Further settings by dotted key. The parameters above win over these.
    """
    common = {
        "data.source": data_source,
        "store": store,
        "name": name,
        "run_id": run_id,
        "seed": seed,
        "model.name": model_name,
        "optimizer.name": optimizer_name,
        "train.epochs": epochs,
        "train.batch_size": batch_size,
        "cluster.device": device,
        "cluster.ranks": ranks,
    }
    given = {key: value for key, value in common.items() if value not in (None, "")}
    settings = load_settings(recipe, overrides or {}, given)
    # An absent device should not come to light only after hours of preparation.
    plan_cluster(settings.cluster, settings.train.batch_size)
    run_id = settings.run_id or str(flow_run.id)
    settings = settings.model_copy(update={"run_id": run_id})
    send_logs_to_prefect()
    log.info("This is run %s. Set run_id to that to continue it after a stop.", run_id)

    data = prepare_dataset(require_source(settings), settings.store)
    with keep_ranks():
        plan = set_up_cluster(settings, data)
        trained = train_model(settings, data, plan)
        dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
        test = EvaluateJob(model=trained.model, dataset=dataset, kernels=settings.cluster.kernels)
        scores = evaluate_model(test, plan, settings)
        publication = publish_model(settings, data, plan, trained, test, scores)

    return RunSummary(
        run_id=run_id,
        name=settings.name,
        store=settings.store,
        example_image=data.example_image,
        **trained.model_dump(include={"steps", "train_seconds"}),
        **scores.model_dump(include={"top1", "top5", "val_samples"}),
        **publication.model_dump(),
    )
