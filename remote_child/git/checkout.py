"""Giving a child the parent's tree, in a job's checkout or in a repository of its own."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from remote_child.git import envelope
from remote_child.git.repository import SUBMODULE, Repository, reason, terminated
from remote_child.git.snapshot import Snapshot, shallow_commits
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.units import MINUTE

FETCH_TIMEOUT = 5 * MINUTE

# What decides how files look on disk, who commits, and where the remotes are.
_INHERITED_SETTINGS = (
    r"^(user|filter|lfs|remote)\.|^extensions\.partialclone$"
    r"|^core\.(autocrlf|eol|sparsecheckout|sparsecheckoutcone|excludesfile|attributesfile|sshcommand)$"
)
_INHERITED_FILES = ("shallow", "info/attributes", "info/exclude", "info/sparse-checkout")


def read(file: Path) -> Snapshot:
    with envelope.reading(file, Snapshot) as (snapshot, _):
        return snapshot


def private(root: Path, tree: str, source: Repository | None) -> Repository:
    """A new repository, able to hold `tree`, that reads `source`'s objects and writes nothing there.

    `git worktree` would not do: its trees share one set of branches, one stash and one config.
    """
    root.mkdir(parents=True, exist_ok=True)
    hashing = "sha1" if len(tree) == 40 else "sha256"
    blank = Repository(root).using(GIT_DEFAULT_REF_FORMAT="files")
    blank.run("init", "--quiet", "--template=", f"--object-format={hashing}")
    repository = Repository.at(root.resolve())
    if source:
        _borrow(repository, source)
    return repository


def _borrow(repository: Repository, source: Repository) -> None:
    home, objects = repository.root / ".git", source.path("objects").resolve()
    (home / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    refs = ["refs/heads", "refs/remotes", "refs/tags"]
    (home / "packed-refs").write_bytes(source.run("for-each-ref", "--format=%(objectname) %(refname)", *refs))
    (home / "info").mkdir(exist_ok=True)
    for name in _INHERITED_FILES:
        with suppress(FileNotFoundError):
            shutil.copyfile(source.path(name), home / name)
    if (keys := source.path("git-crypt")).exists():  # without them its filter fails the checkout
        (home / keys.name).symlink_to(keys)

    entries = (source.ask("config", "-z", "--get-regexp", _INHERITED_SETTINGS) or "").split("\0")[:-1]
    shared = source.root / source.text("rev-parse", "--git-common-dir")
    with (home / "config").open("ab") as config:
        config.write(terminated(map(_config_text, [f"lfs.storage\n{shared}/lfs", *entries]), "\n"))


def _config_text(entry: str) -> str:
    """A line of `git config -z` in the file's syntax. As an argument, a remote's password would show."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    key, has_value, value = entry.partition("\n")
    section, *middle, name = key.split(".")
    heading = f"{section} {quoted('.'.join(middle))}" if middle else section
    return f"[{heading}]\n\t{name}" + (f" = {quoted(value)}" if has_value else "")


def fetch(repository: Repository, commits: Iterable[str]) -> None:
    """Get from the repository's remote whichever of `commits` it lacks."""
    missing = [commit for commit in commits if not repository.has(commit)]
    if not missing:
        return
    remotes = repository.text("remote").split()
    why = "there is no remote to fetch from"
    if remotes:
        # A depth would cut short the history of a full clone.
        depth = ["--depth=1"] if shallow_commits(repository) else []
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", *depth]
        remote = "origin" if "origin" in remotes else remotes[0]
        done = repository.attempt("fetch", *options, remote, *missing, timeout=FETCH_TIMEOUT)
        if not done.returncode:
            return
        why = reason(done)
    raise RemoteChildError(
        Code.GIT_FAILED,
        f"The child lacks the parent's commit {missing[0][:7]} and cannot fetch it ({why}). "
        "Push that commit, and give the child a checkout that has it (`fetch-depth: 0` in a workflow).",
    )


def add_spare(repository: Repository, snapshot: Snapshot, pack: Path) -> None:
    """Stand in for a `fetch` that failed."""
    with pack.open("rb") as file:
        repository.run("index-pack", "--stdin", "--keep", feed=file)
    _end_history_at(repository, snapshot.needs)


def _end_history_at(repository: Repository, commits: Iterable[str]) -> None:
    """Mark as shallow those of `commits` whose parents are not here."""
    if ends := [
        name for name in commits if repository.attempt("rev-list", "--no-walk", f"{name}^@").returncode
    ]:
        known = shallow_commits(repository)
        repository.path("shallow").write_bytes(terminated(sorted({*known, *ends}), "\n"))


def restore(repository: Repository, file: Path) -> None:
    """Make a child's repository match the snapshot, overwriting tracked files and moving HEAD.

    The parent's uncommitted changes are staged, so an agent that undoes its own edit with
    `git restore` does not undo theirs.
    """
    with envelope.reading(file, Snapshot) as (snapshot, pack):
        # No ref leads to the uncommitted changes, and --keep saves them from an agent's `git gc`.
        repository.run("index-pack", "--stdin", "--keep", feed=pack)
    _end_history_at(repository, snapshot.shallow)
    _check_out(repository, snapshot.tree)

    branch = f"refs/heads/{os.fsdecode(snapshot.branch)}"
    if snapshot.commit is None:
        repository.run("update-ref", "-d", branch)
        repository.run("symbolic-ref", "HEAD", branch)
    elif snapshot.branch and not repository.attempt("update-ref", branch, snapshot.commit).returncode:
        repository.run("symbolic-ref", "HEAD", branch)
    else:  # detached, or the checkout has a branch `fix` in the way of `fix/this`
        repository.run("update-ref", "--no-deref", "HEAD", snapshot.commit)


def _check_out(repository: Repository, tree: str) -> None:
    # A job that has no access to Git LFS keeps pointers, as its own checkout did.
    tolerant = repository.using(GIT_LFS_SKIP_DOWNLOAD_ERRORS="1")
    tolerant.configured({"checkout.workers": "0"}).run("read-tree", "--reset", "-u", tree)


def restore_submodules(repository: Repository, source: Repository | None) -> list[str]:
    """Bring to their recorded commits the submodules that are checked out here or in `source`.

    Returns the paths of those whose commit could not be had.
    """
    if not (repository.root / ".gitmodules").exists():
        return []
    failed = []
    for entry in repository.fields("ls-files", "-z", "--stage"):
        details, path = entry.split("\t", 1)
        mode, commit, _ = details.split()
        if mode != SUBMODULE or not ((source or repository).root / path / ".git").exists():
            continue
        lender = source and Repository.at(source.root / path)
        root = repository.root / path
        inner = private(root, commit, lender) if lender else Repository.at(root)
        try:
            fetch(inner, [commit])
        except RemoteChildError:
            failed.append(path)
            continue
        _check_out(inner, commit)
        inner.run("update-ref", "--no-deref", "HEAD", commit)
        failed += [f"{path}/{deeper}" for deeper in restore_submodules(inner, lender)]
    return failed
