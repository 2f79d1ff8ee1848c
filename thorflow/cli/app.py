"""The `thorflow` command's subcommands and their parameters.

Each imports its own code when it is chosen, so that help and completion stay quick.
"""

import sys
from importlib import metadata
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from thorflow.cli import classic, completion, models_app
from thorflow.cli.invocation import Invocation
from thorflow.cli.parameters import (
    DEFAULT_STORE,
    RECIPE_HELP,
    AsJson,
    Device,
    Model,
    Store,
    Verbose,
    set_option,
)

app = Typer(
    help="Train models with THOR on MindSpore, evaluate them and publish them.",
    epilog="Exit status: 0 done, 2 bad input, 1 anything else. Try: thorflow run demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    rich_markup_mode=None,
)
store_app = Typer(help="Look after a store.")
app.add_typer(models_app.app, name="models")
app.add_typer(store_app, name="store")

Assignments = Annotated[
    list[str] | None, set_option("data.source=FOLDER, train.epochs=2 or store=URL")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("thorflow"))
        raise Exit


def _recipe_argument() -> Any:
    return Argument(metavar="RECIPE", help=RECIPE_HELP, autocompletion=completion.recipes)


def _classic_switch(flag: str, meaning: str) -> Any:
    return Option(flag, metavar="BOOL", help=f"Classic flag: {meaning}.")


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    """Holds the options that come before a command."""


@app.command(epilog=f"With a classic flag, RECIPE defaults to {classic.RECIPE}.")
def run(
    recipe: Annotated[str | None, _recipe_argument()] = None,
    assignments: Assignments = None,
    only_plan: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Show the plan and all settings, check them against the network, "
            "and train nothing.",
        ),
    ] = False,
    run_distribute: Annotated[
        str | None, _classic_switch("--run_distribute", "False is one rank")
    ] = None,
    do_train: Annotated[
        str | None, _classic_switch("--do_train", "False only evaluates the recipe's latest model")
    ] = None,
    do_eval: Annotated[
        str | None, _classic_switch("--do_eval", "a trained model is evaluated either way")
    ] = None,
    device_num: Annotated[
        int | None, Option("--device_num", metavar="N", help="Classic flag: cluster.ranks.")
    ] = None,
    dataset_path: Annotated[
        str | None, Option("--dataset_path", metavar="SOURCE", help="Classic flag: data.source.")
    ] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Prepare, train, evaluate and publish."""
    from thorflow.cli import commands, dry_run, summaries

    flags = classic.ClassicFlags(
        run_distribute=classic.truth("--run_distribute", run_distribute),
        do_train=classic.truth("--do_train", do_train),
        do_eval=classic.truth("--do_eval", do_eval),
        device_num=device_num,
        dataset_path=dataset_path,
    )
    if only_plan:
        return Invocation(
            lambda terminal: dry_run.show_plan(recipe, assignments or [], flags, terminal),
            dry_run.summary,
            as_json,
            verbose,
        )
    return Invocation(
        lambda terminal: commands.run(recipe, assignments or [], flags, terminal, verbose),
        summaries.evaluate if flags.only_evaluate else summaries.run,
        as_json,
        verbose,
    )


@app.command()
def prepare(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder, archive, table or map file.")
    ],
    store: Store = DEFAULT_STORE,
    assignments: Annotated[list[str] | None, set_option("data.validation_share=0.2")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Check a source's data and write it to the store."""
    from thorflow.cli import prepare, summaries

    return Invocation(
        lambda terminal: prepare.prepare(source, store, assignments or [], terminal),
        summaries.prepare,
        as_json,
        verbose,
    )


@app.command()
def evaluate(
    model: Model,
    data: Annotated[str, Option(metavar="SOURCE", help="Has val/<class>/ or just <class>/.")],
    store: Store = DEFAULT_STORE,
    device: Device = "auto",
    ranks: Annotated[int | None, Option(metavar="N", help="Processes that share the data.")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Score a published model on what it has not seen."""
    from thorflow.cli import commands, summaries

    return Invocation(
        lambda terminal: commands.evaluate(model, data, store, device, ranks, terminal, verbose),
        summaries.evaluate,
        as_json,
        verbose,
    )


@app.command()
def predict(
    model: Model,
    inputs: Annotated[
        list[str],
        Argument(metavar="IMAGE", help="The path or URL of an image, folder, archive or table."),
    ],
    output: Annotated[
        str | None,
        Option(
            metavar="URL", help="A new .csv or .jsonl file to write to. For boxes, .json is COCO's."
        ),
    ] = None,
    draw: Annotated[
        str | None, Option(metavar="URL", help="A new folder for pictures: boxes, or heat maps.")
    ] = None,
    precision: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Such as 0.95. Mark labels as unsure, so that this share of the others is right.",
        ),
    ] = None,
    store: Store = DEFAULT_STORE,
    device: Device = "auto",
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Label images or a table's rows, or find objects."""
    from thorflow.cli import predict, summaries

    screen = None if as_json else sys.stdout
    return Invocation(
        lambda _: predict.predict(model, inputs, store, device, output, screen, draw, precision),
        summaries.predict,
        as_json,
        verbose,
    )


@app.command()
def endpoint(
    model: Model,
    store: Store = DEFAULT_STORE,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Where it listens.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs THORFLOW_ENDPOINT_TOKEN.")
    ] = "127.0.0.1",
    keep_unsure: Annotated[
        str | None, Option(metavar="FOLDER", help="Keep the inputs that it is unsure of there.")
    ] = None,
    keep_most: Annotated[int, Option(min=1, metavar="N", help="The most to keep.")] = 1000,
    unsure_below: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="The probability that is sure enough.")
    ] = 0.8,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Answer over HTTP with a model, and follow its alias."""
    from thorflow.cli import endpoint, summaries

    return Invocation(
        lambda _: endpoint.endpoint(model, store, host, port, keep_unsure, keep_most, unsure_below),
        summaries.serve,
        as_json,
        verbose,
    )


@app.command()
def doctor(
    recipe: Annotated[str, _recipe_argument()] = "demo",
    assignments: Assignments = None,
    store: Annotated[str | None, Option(metavar="URL", help="By default, the recipe's.")] = None,
    train: Annotated[bool, Option("--train", help="Also check training on the devices.")] = False,
    report: Annotated[
        str | None,
        Option(metavar="FILE", help="Write a report. With --train, thorflow-doctor.json."),
    ] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Check that a recipe could run here."""
    from thorflow.cli import doctor, summaries

    return Invocation(
        lambda _: doctor.doctor(recipe, assignments or [], store, train, report),
        summaries.doctor,
        as_json,
        verbose,
    )


@app.command()
def rank_table(
    hosts: Annotated[
        list[str] | None, Argument(metavar="HOST", help="By default, this machine.")
    ] = None,
    devices: Annotated[
        str | None, Option(metavar="N,N", help="Such as 0,1,2,3. By default, all.")
    ] = None,
    output: Annotated[str, Option(metavar="FILE", help="Where to write it.")] = "rank_table.json",
    assignments: Annotated[list[str] | None, set_option("cluster.nodes.ssh_config=FILE")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Write HCCL's rank table."""
    from thorflow.cli import doctor, summaries

    numbers = devices.split(",") if devices else []
    if not all(map(str.isdecimal, numbers)) or any(map(str.isdecimal, hosts or [])):
        raise BadParameter("write it as in 0,1,2,3.", param_hint="--devices")
    return Invocation(
        lambda _: doctor.rank_table(
            hosts or [], list(map(int, numbers)), output, assignments or []
        ),
        summaries.rank_table,
        as_json,
        verbose,
    )


@app.command()
def serve(
    recipe: Annotated[
        str | None,
        Option(
            "--recipe",
            metavar="RECIPE",
            help=f"{RECIPE_HELP} By default, demo.",
            autocompletion=completion.recipes,
        ),
    ] = None,
    assignments: Assignments = None,
    cron: Annotated[
        str | None,
        Option(metavar="LINE", help="When the nightly deployment runs. By default, '0 2 * * *'."),
    ] = None,
    timezone: Annotated[
        str | None,
        Option(metavar="ZONE", help="The schedule's zone, such as Europe/Paris. By default, UTC."),
    ] = None,
    notify: Annotated[
        str | None, Option(metavar="TYPE/NAME", help="A Prefect notification block.")
    ] = None,
    notify_after_hours: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Hours that may pass with no nightly run. By default, 26."),
    ] = None,
    deployments: Annotated[
        str | None, Option(metavar="FILE", help="A prefect.yaml, in place of the options above.")
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="Runs at a time.")] = 1,
    port: Annotated[
        int, Option(metavar="N", help="The UI's port, unless PREFECT_API_URL is set.")
    ] = 4200,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Serve the deployments and execute their runs."""
    from thorflow.cli import commands, summaries
    from thorflow.cli.definitions import DeploymentOptions

    options = DeploymentOptions(
        recipe=recipe,
        assignments=assignments or [],
        cron=cron,
        timezone=timezone,
        notify=notify,
        notify_after_hours=notify_after_hours,
        file=deployments,
    )
    return Invocation(
        lambda _: commands.serve(options, limit, port), summaries.serve, as_json, verbose
    )


@store_app.command()
def check(
    store: Store = DEFAULT_STORE,
    repair: Annotated[bool, Option("--repair", help="Restore, rebuild or clear them.")] = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Read all of it, and list damage, orphans and leftovers."""
    from thorflow.cli import summaries
    from thorflow.cli.store import store_check

    return Invocation(lambda _: store_check(store, repair), summaries.store_check, as_json, verbose)
