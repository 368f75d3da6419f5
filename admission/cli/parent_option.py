"""`--parent`, which may come before or after a command's name."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def parent_option(default: str = "") -> Callable[[F], F]:
    text = "Act as this parent." + (default and f" [default: {default}]")
    return click.option("--parent", metavar="NAME", help=text, expose_value=False, callback=_remember)


def given_parent() -> str | None:
    return click.get_current_context().meta.get("parent")


def _remember(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is None:
        return
    if not name.strip():  # `--parent "$UNSET" parent close` must not close the default one
        raise click.BadParameter("It is empty. Name a parent, or leave the option out.")
    context.meta["parent"] = name.strip()
