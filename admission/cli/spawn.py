"""`spawn`."""

import sys
from typing import IO, Any

import click

from admission.cli.common import as_parent_with_loop, json_option, note, report, typed
from admission.cli.task_options import read_task, task_options
from admission.parent import Parent


class _WithCommand(click.Command):
    """Keeps what follows `--` apart from the task, so that neither can be taken for the other."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=_WithCommand)
@click.argument("task", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="Read the task from this file.")
@click.option("--on", metavar="TARGET", help="Where to run it.")
@task_options
@json_option
@as_parent_with_loop
async def spawn(
    parent: Parent, task: str | None, file: IO[bytes] | None, as_json: bool, **options: Any
) -> None:
    """Hand a task to a new child.

    With - as TASK, the task is read from standard input.
    """
    if (task is None) == (file is None):
        raise click.UsageError("Give the task once: as TASK, with --file, or as - for standard input.")
    if task is None or task == "-":
        task = await read_task(parent, file or sys.stdin.buffer)
    child = await parent.spawn(task, **options)
    report(child.info, as_json, f"Spawned {child.name}.")
    if not as_json:
        note(f"Follow it with `{typed(f'logs -f {child.name}')}`.")
