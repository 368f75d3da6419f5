"""What a parent sends: its commit, the commits that it has not pushed, and its uncommitted changes."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple

from msgspec import Struct

from remote_child.git import envelope
from remote_child.git.envelope import ObjectId
from remote_child.git.index import Index, excess, sizes_on_disk
from remote_child.git.ledger import Ledger
from remote_child.git.repository import Repository, terminated
from remote_child.git.wording import counted, listed, shown
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.units import MIB, format_size

# The names of the inputs that carry these files.
SNAPSHOT, SPARE = "workspace.snapshot", "workspace.spare"
LARGEST_SNAPSHOT = 256 * MIB
LARGEST_SPARE = 64 * MIB


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """Heads a pack of all the objects that `commit` and `tree` add to the commits in `needs`."""

    commit: ObjectId | None  # None before the first commit
    tree: ObjectId  # with the uncommitted changes
    needs: tuple[ObjectId, ...]
    shallow: tuple[ObjectId, ...] = ()  # commits in the pack whose parents the sender lacks too
    # The rest are names, which git and the file system keep as bytes.
    branch: bytes = b""
    folder: bytes = b""  # where in the tree the parent stood
    source: bytes = b""  # the parent's own repository, for a child on the same machine


class Taken(NamedTuple):
    files: dict[str, Path]
    description: str


def take(
    repository: Repository,
    scratch: Path,
    *,
    folder: Path | None = None,
    untracked: bool = False,
    local: bool = False,
    remote: str | None = None,
    limit: int = LARGEST_SNAPSHOT,
) -> Taken:
    """Write the working tree's state to files in `scratch`.

    A `local` child reads history from the repository itself. Any other is sent the commits that
    `remote` (by default, every remote) lacks.
    """
    commit = repository.head()
    unpushed, needs = _history(repository, commit, local, remote)

    index = Index.copy(repository, scratch / "index")
    ledger = Ledger(repository)
    with ledger.locked() if ledger.folder.exists() else nullcontext():  # or half of a patch could be sent
        edits, others = index.edits(), index.untracked()
        ledger.keep_added(applied := ledger.added().intersection(others))
        new = [path for path in others if path in applied or (untracked and not path.endswith("/"))]
        if over := excess(sizes_on_disk(repository.root, [*(edit.path for edit in edits), *new]), limit):
            raise _too_large(limit, f"Commit and push, or ignore, {listed(over)}")
        index.take(edits, new)
    changed = len(repository.changes(repository.tree(commit), index.tree()))
    tree = index.portable_tree(repository.tree(needs[0] if needs else None))

    branch = (repository.ask("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")
    snapshot = Snapshot(
        commit,
        tree,
        tuple(needs),
        shallow=tuple(sorted(set(unpushed).intersection(shallow_commits(repository)))),
        branch=os.fsencode(branch),
        folder=bytes(folder.resolve().relative_to(repository.root)) if folder else b"",
        source=bytes(repository.root) if local else b"",
    )
    files = {SNAPSHOT: scratch / SNAPSHOT}
    with envelope.writing(files[SNAPSHOT], snapshot) as body:
        trees = [tree, *map(_tree_of, unpushed), *(f"^{_tree_of(need)}" for need in needs)]
        _pack(repository, unpushed, trees, body)
    if files[SNAPSHOT].stat().st_size > limit:
        raise _too_large(limit, "Push the branch first")
    if needs and not local and write_spare(repository, needs, scratch / SPARE):
        files[SPARE] = scratch / SPARE

    unsent = sorted({*others} - {*new})
    submodules = [edit.path for edit in edits if edit.submodule]
    return Taken(files, _describe(snapshot, len(unpushed), changed, new, unsent, submodules))


def shallow_commits(repository: Repository) -> list[str]:
    file = repository.path("shallow")
    return file.read_text().split() if file.exists() else []


def _history(
    repository: Repository, commit: str | None, local: bool, remote: str | None
) -> tuple[list[str], list[str]]:
    """The commits to send, and those that they stand on."""
    if commit is None:
        return [], []
    if local:
        return [], [commit]
    pushed = f"--remotes={remote}" if remote else "--remotes"
    walk = repository.text("rev-list", "--boundary", commit, "--not", pushed, "--").split()
    unpushed = [name for name in walk if not name.startswith("-")]
    return unpushed, [name[1:] for name in walk if name.startswith("-")] if unpushed else [commit]


def _tree_of(commit: str) -> str:
    return f"{commit}^{{tree}}"


def _pack(repository: Repository, commits: Sequence[str], trees: Sequence[str], into: IO[bytes]) -> None:
    # Walking commits would leave out whatever older history holds, and a shallow clone has none of that.
    objects = repository.run("rev-list", "--objects", "--stdin", feed=terminated(trees, "\n"))
    # With no search for new deltas it is quick, and the same tree packs to the same bytes.
    options = ["--stdout", "--quiet", "--window=0", "--delta-base-offset"]
    repository.run("pack-objects", *options, feed=terminated(commits, "\n") + objects, into=into)


def write_spare(repository: Repository, needs: Sequence[str], path: Path) -> bool:
    """Pack the pushed commits too, if they are small. Only a job that cannot fetch them asks for this."""
    trees = [_tree_of(need) for need in needs]
    # This fails in a partial clone that lacks some of the files, and then there is no spare.
    usage = repository.attempt("rev-list", "--objects", "--missing=print", "--disk-usage", *trees, "--")
    if usage.returncode or not usage.stdout.strip().isdigit() or int(usage.stdout) > LARGEST_SPARE:
        return False
    with path.open("wb") as file:
        _pack(repository, needs, trees, file)
    return True


def _too_large(limit: int, remedy: str) -> RemoteChildError:
    return RemoteChildError(Code.TOO_LARGE, f"The workspace to send is over {format_size(limit)}. {remedy}.")


def _describe(
    snapshot: Snapshot,
    unpushed: int,
    changed: int,
    new: Collection[str],
    unsent: Collection[str],
    submodules: Collection[str],
) -> str:
    branch = shown(os.fsdecode(snapshot.branch)) or "detached HEAD"
    start = f"{branch} at {snapshot.commit[:7]}" if snapshot.commit else f"{branch} (no commits yet)"
    sent = {
        counted(unpushed, "unpushed commit"): unpushed,
        f"uncommitted changes to {counted(changed - len(new), 'file')}": changed > len(new),
        f"{counted(len(new), 'untracked file')} ({listed(new, 3)})": new,
    }
    kept = {
        f"untracked {listed(unsent, 3)}": unsent,
        f"changes in submodule {listed(submodules, 3)}": submodules,
    }
    extras, omitted = (" and ".join(text for text in parts if parts[text]) for parts in (sent, kept))
    return start + (f" with {extras}" if extras else "") + (f"; not sent: {omitted}" if omitted else "")
