"""The subcommands of `thorflow models` and their parameters.

Each imports its own code when it is chosen, so that help and completion stay quick.
"""

from argparse import Namespace
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from thorflow.cli import completion
from thorflow.cli.invocation import Invocation
from thorflow.cli.parameters import (
    DEFAULT_STORE,
    MODEL_HELP,
    AsJson,
    Model,
    Store,
    Verbose,
    set_option,
)

app = Typer(help="Work with the published models.")

_OWN_NETWORK = "FILE.py:FUNCTION or MODULE:FUNCTION"
_NAME = Argument(metavar="NAME", help="The model's name.", autocompletion=completion.model_names)


Reason = Annotated[str, Option(metavar="TEXT", help="Why. It goes into the alias's history.")]


def _network(text: str) -> str:
    if ":" in text:  # The user's own, where letter case matters.
        return text
    if text.lower() not in (names := completion.networks()):
        raise BadParameter(f"{text!r} is not one of {', '.join(names)}, {_OWN_NETWORK}.")
    return text.lower()


@app.command("list")
def list_versions(
    name: Annotated[str | None, _NAME] = None,
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """List the published versions."""
    from thorflow.cli import models, summaries

    return Invocation(
        lambda _: models.models_list(name, store), summaries.models_list, as_json, verbose
    )


@app.command()
def show(
    model: Annotated[
        str, Argument(metavar="MODEL", help=f"NAME, {MODEL_HELP}", autocompletion=completion.models)
    ],
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Verify a version, and show it with the aliases' history."""
    from thorflow.cli import models, summaries

    return Invocation(
        lambda _: models.models_show(model, store), summaries.models_show, as_json, verbose
    )


@app.command()
def compare(
    first: Annotated[
        str, Argument(metavar="A", help=f"NAME, {MODEL_HELP}", autocompletion=completion.models)
    ],
    second: Annotated[
        str, Argument(metavar="B", help="Another.", autocompletion=completion.models)
    ],
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Show how two versions differ in scores, settings and data."""
    from thorflow.cli import compare, compare_summary

    return Invocation(
        lambda _: compare.models_compare(first, second, store),
        compare_summary.models_compare,
        as_json,
        verbose,
    )


@app.command("import")
def import_weights(
    url: Annotated[
        str, Argument(metavar="URL", help="The file of weights, or hf:OWNER/MODEL on Hugging Face.")
    ],
    name: Annotated[
        str,
        Option(
            "--name",
            metavar="NAME",
            help="The name to publish under.",
            autocompletion=completion.model_names,
        ),
    ],
    arch: Annotated[
        str | None,
        Option(
            metavar="NETWORK",
            help=f"A built-in network such as resnet50, {_OWN_NETWORK}. Not needed for "
            "hf:OWNER/MODEL, or for a file that Thorflow exported.",
            parser=_network,
            autocompletion=completion.networks,
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="FILE", help="The classes' names. By default 0, 1, 2…")
    ] = None,
    assignments: Annotated[list[str] | None, set_option("data.preprocessing.size=32")] = None,
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Publish weights from safetensors or a MindSpore .ckpt."""
    from thorflow.cli import convert, summaries

    arguments = Namespace(
        url=url, name=name, arch=arch, classes=classes, set=assignments or [], store=store
    )
    return Invocation(
        lambda _: convert.models_import(arguments), summaries.models_import, as_json, verbose
    )


@app.command()
def export(
    model: Model,
    output: Annotated[
        str, Argument(metavar="URL", help="Ends in .mindir, .onnx, .ckpt or .safetensors.")
    ],
    batch_size: Annotated[int, Option(min=1, metavar="N", help="Images in MindIR's input.")] = 1,
    int8: Annotated[bool, Option("--int8", help="Quantise an image classifier's ONNX.")] = False,
    tolerance: Annotated[
        float, Option(min=0, metavar="SHARE", help="How much of its score --int8 may cost.")
    ] = 0.01,
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Write a model for another runtime, and check it there."""
    from thorflow.cli import convert, summaries

    arguments = Namespace(
        model=model,
        output=output,
        batch_size=batch_size,
        store=store,
        int8=int8,
        tolerance=tolerance,
    )
    return Invocation(
        lambda _: convert.models_export(arguments), summaries.models_export, as_json, verbose
    )


@app.command()
def promote(
    model: Annotated[str, Argument(metavar="NAME@VERSION", autocompletion=completion.models)],
    reason: Reason = "",
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Make a version champion, whatever the gate said."""
    from thorflow.cli import models, summaries

    return Invocation(
        lambda _: models.models_promote(model, store, reason),
        summaries.models_promote,
        as_json,
        verbose,
    )


@app.command()
def rollback(
    name: Annotated[str, _NAME],
    to: Annotated[
        int | None, Option(min=1, metavar="VERSION", help="Return to this one instead.")
    ] = None,
    lift: Annotated[bool, Option("--lift", help="Let runs replace the champion again.")] = False,
    reason: Reason = "",
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Return to the last champion, and hold it."""
    from thorflow.cli import models, summaries

    if to and lift:
        raise BadParameter("it is not allowed with --to.", param_hint="--lift")
    return Invocation(
        lambda _: models.models_rollback(name, store, to, lift, reason),
        summaries.models_rollback,
        as_json,
        verbose,
    )


@app.command()
def prune(
    name: Annotated[str, _NAME],
    keep_versions: Annotated[
        int | None, Option(min=1, metavar="N", help="The newest N versions stay.")
    ] = None,
    keep_runs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The last N runs keep their checkpoints and data."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> Invocation:
    """Remove what no alias or live run needs."""
    from thorflow.cli import models, summaries

    return Invocation(
        lambda _: models.models_prune(name, store, keep_versions, keep_runs, dry_run),
        summaries.models_prune,
        as_json,
        verbose,
    )
