"""Bringing a child's patch into a working tree or onto a new branch.

The patch is untrusted, so it never meets the disk. Git applies it to a scratch index, which takes no
path outside the tree or inside `.git`; the result is merged as a tree; and only then are files written.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec import Struct

from remote_child.agent_settings import is_agent_setting
from remote_child.git import envelope, files
from remote_child.git.index import Index
from remote_child.git.ledger import Ledger
from remote_child.git.merging import commit, merge
from remote_child.git.patch import Patch, read
from remote_child.git.repository import ABSENT, Change, Repository, reason
from remote_child.git.wording import listed, shown
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.text import one_line

# Refuse every spelling that some file system reads as `.git`.
_GUARDED = {"core.protectHFS": "true", "core.protectNTFS": "true"}

Action = Literal["added", "modified", "deleted"]


class Applied(Struct, frozen=True):
    files: dict[str, Action]  # empty if the changes were already there
    conflicts: tuple[str, ...] = ()
    branch: str | None = None
    with_uncommitted: bool = False  # the branch has a first commit of what the parent had not committed


def to_tree(
    repository: Repository, file: Path, *, child: str = "", conflicts: bool = False, unattended: bool = False
) -> Applied:
    """Merge the patch with the files on disk, committed or not. Nothing is staged.

    `child` names the patch's author, whose later patches then build on this one. With `conflicts`,
    clashing lines are written between markers instead of being refused. An `unattended` call is a
    model's, which may not change what gives an agent its rights, nor what `git status` would not show.
    """
    with _exclusive(repository) as (ledger, scratch):
        index = Index.copy(repository, scratch / "ours")
        tracked = index.tags()
        index.reveal(tracked)
        index.take(index.edits())
        base, theirs = _unpack(repository, file, scratch, index.tree())
        receipt = ledger.receipt(child, read(file).base)
        earlier = receipt.read_text() if child and receipt.exists() else ""
        earlier = earlier if earlier and repository.has(earlier) else base

        # What an earlier patch added is untracked, and must be merged with rather than overwritten.
        touched = {change.path for tree in {theirs, earlier} for change in repository.changes(base, tree)}
        added = ledger.added() - tracked.keys()
        index.take([], files.on_disk(repository.root, sorted((touched | added) - tracked.keys())))
        ours = index.portable_tree(base)

        merged = merge(repository, _advance(repository, base, ours, earlier, scratch), ours, theirs)
        if merged.conflicts and not conflicts:
            raise RemoteChildError(
                Code.PATCH_CONFLICT,
                f"The patch conflicts with your {listed(merged.conflicts)}, so nothing was changed. "
                "Use --conflicts to write conflict markers, or --branch to get the work as a commit.",
            )
        changes = repository.changes(ours, merged.tree)
        result, actions = Index.of(repository, merged.tree, scratch / "merged"), _actions(changes)
        if unattended:
            _check_unattended(actions.keys(), {*index.ignored(), *result.ignored()} - tracked.keys())
        files.write(result, changes, scratch)
        if child:
            receipt.write_text(theirs)
            added |= {path for path, action in actions.items() if action == "added"}
            ledger.keep_added(path for path in added if actions.get(path) != "deleted")
        return Applied(actions, tuple(merged.conflicts))


def to_branch(repository: Repository, file: Path, branch: str, message: str) -> Applied:
    """Commit the patch on a new branch, from the commit where the child started. No file changes."""
    ref = f"refs/heads/{branch}"
    if branch.startswith("-") or branch == "HEAD" or repository.attempt("check-ref-format", ref).returncode:
        raise RemoteChildError(Code.INVALID, f"'{shown(branch)}' is not a valid branch name. Choose another.")
    if repository.has(ref) or repository.ask("symbolic-ref", "--quiet", "HEAD") == ref:
        raise RemoteChildError(Code.NAME_TAKEN, f"The branch {shown(branch)} exists. Choose another name.")
    with _exclusive(repository) as (_, scratch):
        parent = read(file).commit
        if parent and not repository.has(parent):
            parent = repository.head()
        committed = repository.tree(parent)
        unpacked = _unpack(repository, file, scratch, committed)
        base, theirs = (_with_pointers(repository, committed, tree, scratch) for tree in unpacked)
        tree, entangled = merge(repository, base, committed, theirs)
        if entangled:
            tree, parent = theirs, commit(repository, base, parent, "Uncommitted changes sent to the child")
        repository.run("update-ref", ref, commit(repository, tree, parent, message), "")
        changes = repository.changes(base if entangled else committed, tree)
        return Applied(_actions(changes), branch=branch, with_uncommitted=bool(entangled))


@contextmanager
def _exclusive(repository: Repository) -> Iterator[tuple[Ledger, Path]]:
    """The ledger and a scratch folder, once no other patch is being applied to this working tree."""
    try:
        with Ledger(repository).locked() as ledger, TemporaryDirectory(dir=ledger.folder) as scratch:
            yield ledger, Path(scratch)
    except OSError as error:
        raise RemoteChildError(
            Code.GIT_FAILED,
            f"The patch could not be written ({one_line(str(error), 300)}). Fix that and apply again.",
        ) from None


def _unpack(repository: Repository, file: Path, scratch: Path, fallback: str) -> tuple[str, str]:
    """The trees before and after the patch. Where its own base is unknown, `fallback` stands in."""
    with envelope.reading(file, Patch) as (patch, body):
        exact = repository.has(patch.base)
        base = repository.tree(patch.base) if exact else fallback
        index = Index.of(repository, base, scratch / "theirs")
        if os.fstat(body.fileno()).st_size > body.tell():
            options = ["--cached", "--whitespace=nowarn", "--no-ignore-whitespace"]
            done = index.git.configured(_GUARDED).attempt(
                "apply", *options, *([] if exact else ["--3way"]), feed=body
            )
            if done.returncode and exact:
                raise _refusal(f"git refused the patch ({reason(done)})")
            if done.returncode:
                raise RemoteChildError(
                    Code.PATCH_CONFLICT,
                    f"The patch does not fit ({reason(done)}), and the tree that it starts from is not here. "
                    "Nothing was changed. Run `git fetch` in the child's repository and apply it there.",
                )
    theirs = index.tree()
    if exact and theirs != patch.tree:
        raise _refusal("The patch does not give the tree that the child reported")
    if submodules := [change.path for change in repository.changes(base, theirs) if change.submodule]:
        raise _refusal(f"The patch changes the submodule {listed(submodules)}")
    return base, theirs


def _check_unattended(paths: Iterable[str], ignored: set[str]) -> None:
    if held := [path for path in paths if path in ignored or is_agent_setting(path)]:
        raise RemoteChildError(
            Code.FORBIDDEN, f"The patch changes an agent's settings or an ignored file: {listed(held)}."
        )


def _advance(repository: Repository, base: str, ours: str, earlier: str, scratch: Path) -> str:
    """`base`, plus each file of a child's earlier patch whose changes `ours` still has.

    Every patch runs from the child's start, so without this a follow-up would conflict with the
    work that it revises, and could not take any of it back.
    """
    if earlier == base:
        return base
    again = merge(repository, base, ours, earlier)
    undone = {*again.conflicts, *(change.path for change in repository.changes(ours, again.tree))}
    index = Index.of(repository, base, scratch / "base")
    index.put(change for change in repository.changes(base, earlier) if change.path not in undone)
    return index.tree()


def _with_pointers(repository: Repository, committed: str, tree: str, scratch: Path) -> str:
    """`tree` as it should be committed: Git LFS content travels whole, and becomes pointers again."""
    index, content = Index.of(repository, tree, scratch / "pointers"), scratch / "content"
    for change in index.in_lfs(repository.changes(committed, tree)):
        with content.open("wb") as file:
            repository.run("cat-file", "blob", change.id, into=file)
        pointer = index.git.text("hash-object", "-w", f"--path={change.path}", str(content))
        index.put([change._replace(id=pointer)])
    return index.tree()


def _actions(changes: list[Change]) -> dict[str, Action]:
    def action(change: Change) -> Action:
        return "added" if change.old_mode == ABSENT else "deleted" if change.mode == ABSENT else "modified"

    return {change.path: action(change) for change in changes}


def _refusal(cause: str) -> RemoteChildError:
    return RemoteChildError(
        Code.PATCH_REFUSED, f"{cause}, so nothing was changed. Read it with `remote-child diff NAME`."
    )
