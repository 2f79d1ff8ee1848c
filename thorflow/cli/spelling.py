"""The spellings that Thorflow takes and typer's parser does not.

They are a flag's unambiguous prefix, `--devices 0 1 2`, and a classic switch without its value.
A command line is rewritten as `--flag=value... -- argument...` before typer reads it.
"""

import re
from collections import deque
from collections.abc import Collection
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup, TyperOption

_IMPLIED_VALUES = {"--run_distribute": "True", "--do_train": "True", "--do_eval": "True"}
_TAKES_SEVERAL = "--devices"
_NEGATIVE_NUMBER = r"-\d*\.?\d+"


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # Completion reads a line that is unfinished.
            args = _respell(args, _flags(self, ctx))
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and not ctx.resilient_parsing:
            args = [_in_full(args[0], _flags(self, ctx)), *args[1:]]
        return super().parse_args(ctx, args)


def _flags(command: TyperCommand | TyperGroup, context: Any) -> dict[str, bool]:
    """Each flag, and whether it takes a value."""
    options = [each for each in command.get_params(context) if isinstance(each, TyperOption)]
    return {flag: not option.is_flag for option in options for flag in option.opts}


def _respell(typed: list[str], flags: dict[str, bool]) -> list[str]:
    words = deque(typed)
    options: list[str] = []
    arguments: list[str] = []
    while words and (word := words.popleft()) != "--":
        if not _is_flag(word):
            arguments.append(word)
            continue
        name, equals, value = word.partition("=")
        flag = _in_full(name, flags)
        if flag == _TAKES_SEVERAL:  # As with other flags, the last mention counts.
            options = [option for option in options if not option.startswith(f"{flag}=")]
        if flags.get(flag) and not equals:
            options += [f"{flag}={each}" for each in _take_values(flag, words)]
        else:
            options.append(flag + equals + value)
    return [*options, "--", *arguments, *words]


def _take_values(flag: str, words: deque[str]) -> list[str]:
    values = []
    while words and not _is_flag(words[0]):
        values.append(words.popleft())
        if flag != _TAKES_SEVERAL:
            break
    if values:
        return values
    if flag in _IMPLIED_VALUES:
        return [_IMPLIED_VALUES[flag]]
    raise BadParameter("it needs a value.", param_hint=flag)


def _in_full(name: str, flags: Collection[str]) -> str:
    if name in flags or name == "--" or not name.startswith("--"):
        return name
    matches = [flag for flag in flags if flag.startswith(name)]
    if len(matches) > 1:
        raise BadParameter(f"it could be {' or '.join(matches)}.", param_hint=name)
    return matches[0] if matches else name


def _is_flag(word: str) -> bool:
    name = word.partition("=")[0]
    is_value = word == "-" or " " in name or re.fullmatch(_NEGATIVE_NUMBER, word)
    return word.startswith("-") and not is_value
