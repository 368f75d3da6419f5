"""Taking a child's patch: reading it, and applying it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import asdict

from remote_child import views
from remote_child.git import apply as applying
from remote_child.git import envelope
from remote_child.git.patch import PATCH, LeftOut, Patch, read
from remote_child.git.repository import Repository
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.states import State
from remote_child.text import one_line

if TYPE_CHECKING:
    from remote_child.client.child import Child


class Work(Struct, frozen=True, kw_only=True):
    """What is known about a child's patch."""

    name: str
    state: State
    attempt: int  # the one that made the patch
    partial: bool  # anything but the last word of a child that has completed
    commit: str | None
    base: str
    left_out: tuple[LeftOut, ...]


class Diff(Work, frozen=True, kw_only=True):
    patch: bytes

    @property
    def text(self) -> str:
        return self.patch.decode(errors="replace")


class Applied(Work, frozen=True, kw_only=True):
    files: dict[str, applying.Action]  # empty if there was nothing left to do
    conflicts: tuple[str, ...]
    branch: str | None
    with_uncommitted: bool  # the branch has a first commit of what the parent had not committed


async def diff(child: "Child") -> Diff:
    async with _fetched(child) as (file, attempt):
        with envelope.reading(file, Patch) as (patch, body):
            return Diff(**_facts(child.info, attempt, patch), patch=body.read())


async def apply(
    child: "Child", folder: Path, *, branch: str | None, conflicts: bool, unattended: bool = False
) -> Applied:
    repository = await asyncio.to_thread(Repository.find, folder)
    if repository is None:
        raise RemoteChildError(
            Code.INVALID,
            f"{Path.cwd() / folder} is not in a git repository. Apply the patch where you spawned the child.",
        )
    async with _fetched(child) as (file, attempt):
        info, patch = child.info, read(file)
        facts = _facts(info, attempt, patch)
        if branch is None:
            done = await asyncio.to_thread(
                applying.to_tree, repository, file, child=info.ref, conflicts=conflicts, unattended=unattended
            )
        else:
            work = "Partial work" if facts["partial"] else "Work"
            subject = one_line(info.title, 72) or info.name
            message = f"{subject}\n\n{work} of the child {info.name}, attempt {attempt}."
            done = await asyncio.to_thread(applying.to_branch, repository, file, branch.strip(), message)
        return Applied(**facts, **asdict(done))


@asynccontextmanager
async def _fetched(child: "Child") -> AsyncIterator[tuple[Path, int]]:
    """The last verified patch, and the attempt that made it."""
    with TemporaryDirectory(prefix="remote-child-") as scratch:
        path, latest = Path(scratch, PATCH), _latest(await child.show())
        while True:
            try:
                await child.fetch(latest, path)
                break
            except RemoteChildError:
                # A child at work can replace its checkpoint while we read it.
                stale, latest = latest, _latest(await child.show())
                if latest == stale:
                    raise
        yield path, latest.attempt


def _latest(info: views.ChildInfo) -> views.File:
    patches = [file for attempt in info.attempts for file in attempt.checkpoints if file.name == PATCH]
    if verified := [file for file in patches if file.verified]:
        return verified[-1]
    if patches:
        why = "reported a patch whose bytes never arrived. `remote-child retry` does the work again"
    elif not info.ended:
        why = f"is {info.state} and has checkpointed no changes yet. `remote-child wait` waits for its end"
    elif info.state == "completed":
        why = "left no patch, since it had no workspace. Spawn inside a git repository to get one"
    else:
        why = f"ended as {info.state} and left no patch. `remote-child show` says why"
    raise RemoteChildError(Code.NOT_FOUND, f"{info.name} {why}.")


def _facts(info: views.ChildInfo, attempt: int, patch: Patch) -> dict[str, Any]:
    whole = patch.final and info.state == "completed" and attempt == info.attempt
    work = Work(
        name=info.name,
        state=info.state,
        attempt=attempt,
        partial=not whole,
        commit=patch.commit,
        base=patch.base,
        left_out=patch.left_out,
    )
    return asdict(work)
