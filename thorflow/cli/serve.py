"""`thorflow serve`: a server, the deployments and a worker, until it is interrupted."""

import contextlib
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from thorflow.cli.definitions import DeploymentOptions
from thorflow.cli.server import prefect_api
from thorflow.cli.worker import POOL, PREFECT, QUEUE_OF_ALIASES, Worker
from thorflow.errors import InputError, ThorflowError
from thorflow.storage.scratch import scratch_folder

_WATCH_SECONDS = 5

log = logging.getLogger(__name__)


def serve_until_interrupted(
    options: DeploymentOptions, definitions: bytes, limit: int, port: int
) -> None:
    # The worker's console is where an operator follows the runs.
    with prefect_api(verbose=True, port=port) as wait_for_api:
        from prefect.settings import get_current_settings

        wait_for_api()
        settings = get_current_settings()
        environment = os.environ | {"PREFECT_API_URL": str(settings.api.url)}
        _prepare_server(options.notify)
        _deploy(definitions, environment)
        _do_chores(options)
        with contextlib.ExitStack() as running:
            workers = [
                running.enter_context(contextlib.closing(Worker(each, environment)))
                for each in (
                    ["--limit", "1", "--work-queue", QUEUE_OF_ALIASES],
                    ["--limit", str(limit)],
                )
            ]
            print(f"Prefect's UI: {settings.ui_url}", file=sys.__stdout__, flush=True)
            log.info(
                "To start a run from another terminal:\n  PREFECT_API_URL=%s %s deployment run "
                "train/on-demand --watch",
                *(settings.api.url, Path(sys.executable).with_name("prefect")),
            )
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    time.sleep(_WATCH_SECONDS)
                    try:
                        wait_for_api()
                    except ThorflowError as error:  # It has run before, so it may again.
                        log.warning("%s", error)
                    for worker in workers:
                        worker.revive()
                    _do_chores(options)
            log.info("Stopping. A run that is training will go on at the next start.")


def _do_chores(options: DeploymentOptions) -> None:
    from thorflow.deployments.stragglers import resume_stragglers
    from thorflow.flows.abandoned import crash_abandoned_runs
    from thorflow.flows.hints import refresh_hints
    from thorflow.tasks.model_page import refresh_model_pages

    chores: list[Callable[[], None]] = [
        resume_stragglers,
        crash_abandoned_runs,
        refresh_model_pages,
    ]
    if not options.file:  # The user's own may find their recipes from other folders.
        chores.append(refresh_hints)
    for chore in chores:
        try:
            chore()
        except Exception as error:  # The worker reports a server that is away, and a run a recipe.
            log.debug("%s failed: %s", chore.__name__, error)


def _prepare_server(notify: str | None) -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    from thorflow.deployments.automations import notification_block

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ThorflowError(f"The server that PREFECT_API_URL names does not answer: {error}")
        if notify:
            notification_block(client, notify)
        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name=POOL, type="process", base_job_template=template)
        with contextlib.suppress(ObjectAlreadyExists):
            client.create_work_pool(pool)


def _deploy(definitions: bytes, environment: Mapping[str, str]) -> None:
    with scratch_folder() as scratch:
        (scratch / "prefect.yaml").write_bytes(definitions)
        deployed = subprocess.run(
            [*PREFECT, "deploy", "--all"],
            cwd=scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    log.debug("%s", deployed.stdout)
    if deployed.returncode:
        last_lines = deployed.stdout.splitlines()[-5:]
        raise InputError("\n".join(["Prefect did not take the deployments.", *last_lines]))
