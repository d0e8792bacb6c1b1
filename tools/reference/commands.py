"""The commands' sections, from their parsers. No help text is used, since its layout varies."""

import argparse
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

import click

from tools.reference.docstrings import Docstring
from tools.reference.markdown import table


def click_section(name: str, command: click.Command) -> list[str]:
    """The blocks on one of ``mmdet-ext``'s commands."""
    arguments = [_usage(param) for param in command.params if isinstance(param, click.Argument)]
    options = [_option_row(param) for param in command.params if isinstance(param, click.Option)]
    usage = [name, *arguments, "[OPTIONS]"] if options else [name, *arguments]
    return [
        f"### `{name}`",
        f"```text\n{' '.join(usage)}\n```",
        *Docstring.parse(command.help).paragraphs,
        *table(["Option", "Default", "Meaning"], options),
    ]


def _usage(argument: click.Argument) -> str:
    word = argument.metavar or str(argument.name).upper()
    if argument.nargs == -1:
        word += "..."
    return word if argument.required else f"[{word}]"


def _option_row(option: click.Option) -> tuple[str, str, str]:
    spelling = " / ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        spelling += f" {option.metavar or _value_name(option.type)}"
    return f"`{spelling}`", _option_default(option), option.help or ""


def _value_name(kind: click.ParamType) -> str:
    if isinstance(kind, click.Choice):
        return "|".join(map(str, kind.choices))
    return kind.name.removesuffix(" range").upper()


def _option_default(option: click.Option) -> str:
    if isinstance(option.show_default, str):
        return option.show_default
    default: Any = option.to_info_dict()["default"]
    if option.secondary_opts:
        return f"`{option.opts[0] if default else option.secondary_opts[0]}`"
    if option.is_flag or default is None:
        return ""
    values = default if option.multiple else [default]
    return ", ".join(f"`{value}`" for value in values)


def argparse_section(name: str, main: Callable[[], None]) -> list[str]:
    """The blocks on a command whose ``main`` builds an ``ArgumentParser``."""
    parser = _parser_of(main)
    rows = [_action_row(action) for action in parser._actions if action.dest != "help"]
    return [
        f"### `{name}`",
        f"```text\n{name} [OPTIONS]\n```",
        *Docstring.parse(parser.description).paragraphs,
        *table(["Option", "Meaning"], rows),
    ]


def _parser_of(main: Callable[[], None]) -> argparse.ArgumentParser:
    """Run ``main`` until it parses its arguments. The user's own folders stay out of defaults."""
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    anyones_cache = mock.patch.dict(os.environ, XDG_CACHE_HOME="~/.cache")
    with stop as parse_args, anyones_cache, suppress(SystemExit):
        main()
    return parse_args.call_args.args[0]


def _action_row(action: argparse.Action) -> tuple[str, str]:
    spelling = " / ".join(action.option_strings)
    if action.choices:
        spelling += " " + "|".join(action.choices)
    elif action.nargs != 0:
        spelling += f" {action.dest.upper()}"
    meaning = (action.help or "") % dict(default=f"`{action.default}`")
    return f"`{spelling}`", f"{meaning[:1].upper()}{meaning[1:]}."
