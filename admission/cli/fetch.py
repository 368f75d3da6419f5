"""`fetch`."""

from pathlib import Path

import click

from admission.cli.common import as_parent_with_loop, json_option, report
from admission.parent import Parent
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.units import format_size


@click.command()
@click.argument("name")
@click.argument("artifact")
@click.option("--output", "-o", type=click.Path(), help="Where to save it. [default: ./ARTIFACT]")
@click.option("--force", is_flag=True, help="Replace a file that is already there.")
@json_option
@as_parent_with_loop
async def fetch(
    parent: Parent, name: str, artifact: str, output: str | None, force: bool, as_json: bool
) -> None:
    """Save a child's named artifact or checkpoint."""
    path = _destination(output or ".", Path(artifact).name, force)
    file = await (await parent.child(name)).fetch(artifact, path)
    report(file, as_json, f"Saved {path} ({format_size(file.size)}, from attempt {file.attempt}).")


def _destination(output: str, name: str, force: bool) -> Path:
    path = Path(output, name) if output.endswith("/") or Path(output).is_dir() else Path(output)
    if not path.parent.is_dir():
        raise RemoteChildError(Code.INVALID, f"There is no folder {path.parent}. Make it, or choose another.")
    if path.exists() and not (force and path.is_file()):
        raise RemoteChildError(
            Code.INVALID, f"{path} exists. Choose another with -o, or replace a file with --force."
        )
    return path
