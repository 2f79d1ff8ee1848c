"""What a typed command line leads to."""

import inspect
import pkgutil
import shlex
from unittest import mock

from typer.main import get_command

from thorflow.cli.app import app


def call_made(line, function):
    """The arguments, by name, with which `line` calls that function of `thorflow.cli`."""
    name = f"thorflow.cli.{function}"
    signature = inspect.signature(pkgutil.resolve_name(name))
    with mock.patch(name) as replacement:
        get_command(app).main(shlex.split(line), standalone_mode=False).execute(None)
    (call,) = replacement.call_args_list
    return signature.bind(*call.args, **call.kwargs).arguments
