"""`diff` and `apply`."""

import sys
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from admission.cli.common import as_parent_with_loop, json_option, note, print_json, say
from admission.parent import Parent
from remote_child.git.wording import counted, listed, shown
from remote_child.text import inert

if TYPE_CHECKING:
    from remote_child.client.patches import Applied, Work

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("name")
@json_option
@as_parent_with_loop
async def diff(parent: Parent, name: str, as_json: bool) -> None:
    """Print a child's changes as one patch."""
    found = await (await parent.child(name)).diff()
    if as_json:
        print_json(asdict(found) | {"patch": found.text})
        return
    if sys.stdout.isatty():
        click.echo("".join(map(_coloured, found.text.split("\n")[:-1])), nl=False)
    else:
        sys.stdout.buffer.write(found.patch)
        sys.stdout.flush()
    if not found.patch:
        note(f"{found.name}'s patch is empty.")
    _note_gaps(found)


@click.command()
@click.argument("name")
@click.option("--branch", "-b", metavar="BRANCH", help="Commit the work on this new branch instead.")
@click.option("--conflicts", is_flag=True, help="Write conflict markers rather than refuse.")
@json_option
@as_parent_with_loop
async def apply(parent: Parent, name: str, branch: str | None, conflicts: bool, as_json: bool) -> int:
    """Merge a child's changes into your files.

    Your uncommitted changes are kept, and nothing is staged. A patch that does not apply changes nothing.
    """
    if conflicts and branch is not None:
        raise click.UsageError("A new branch never has conflicts. Give --branch or --conflicts, not both.")
    done = await (await parent.child(name)).apply(branch=branch, conflicts=conflicts)
    files = {shown(path): action for path, action in done.files.items()}
    if as_json:
        print_json(asdict(done) | {"files": files, "conflicts": list(map(shown, done.conflicts))})
    else:
        say("\n".join([*(f"{action:<9} {path}" for path, action in files.items()), _summary(done)]))
        _note_gaps(done)
    return 1 if done.conflicts else 0


def _coloured(line: str) -> str:
    return click.style(inert(line), fg=_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None) + "\n"


def _summary(done: "Applied") -> str:
    files = counted(len(done.files), "file")
    if done.conflicts:
        return f"Applied {done.name} with conflicts to resolve in {listed(done.conflicts, 20)}."
    if done.branch:
        first = " Its first commit holds the uncommitted changes that you sent." * done.with_uncommitted
        return f"Committed {done.name}'s changes to {files} on the new branch {shown(done.branch)}.{first}"
    if not done.files:
        return f"Nothing to apply: {done.name}'s patch has no change that your files lack."
    return f"Applied {done.name}'s changes to {files}. Nothing is staged."


def _note_gaps(work: "Work") -> None:
    if work.partial:
        note(f"Partial work: a checkpoint of attempt {work.attempt}. {work.name}'s state is {work.state}.")
    for group in work.left_out:
        note(f"{group}.")
