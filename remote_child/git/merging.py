"""Three-way merges and commits made of trees alone, with no file on disk involved."""

import os
from typing import NamedTuple

from remote_child.git.repository import Repository, failure
from remote_child.protocol.errors import Code, RemoteChildError

_NOBODY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in {"NAME": "remote-child", "EMAIL": "remote-child@localhost"}.items()
}
_USAGE_STATUS = 129


class Merged(NamedTuple):
    tree: str
    conflicts: list[str]


def merge(repository: Repository, base: str, ours: str, theirs: str) -> Merged:
    if base in (ours, theirs) or ours == theirs:
        return Merged(theirs if base == ours else ours, [])
    nobody = repository.using(**_NOBODY)
    ancestor = nobody.text("commit-tree", "-m", "base", base)
    # Conflict markers repeat these names, so each side is named by a search for its own message.
    sides = [
        f"{nobody.text('commit-tree', '-m', side, '-p', ancestor, tree)}^{{/{side}}}"
        for side, tree in (("yours", ours), ("child", theirs))
    ]
    done = repository.configured({"merge.directoryRenames": "false"}).attempt(
        "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", *sides
    )
    if done.returncode == _USAGE_STATUS:
        raise RemoteChildError(Code.GIT_FAILED, "Merging a patch needs git 2.38 or later. Upgrade git.")
    if done.returncode not in (0, 1) or not done.stdout:
        raise failure(done)
    tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
    return Merged(tree, conflicts)


def commit(repository: Repository, tree: str, parent: str | None, message: str) -> str:
    """Commit as the user, if git knows who that is."""
    if repository.attempt("var", "GIT_COMMITTER_IDENT").returncode:
        repository = repository.using(**_NOBODY)
    parents = ["-p", parent] if parent else []
    return repository.text("commit-tree", *parents, tree, feed=message.encode(errors="replace") + b"\n")
