"""Changing files in a working tree: all of them or none, and only inside it."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from remote_child.git.index import Index
from remote_child.git.repository import ABSENT, Change, terminated
from remote_child.git.wording import shown
from remote_child.protocol.errors import Code, RemoteChildError


def on_disk(root: Path, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that are files or links of this tree, and spelled just so on disk."""

    @cache
    def entries(folder: Path) -> frozenset[str]:
        if folder != root and (folder.name not in entries(folder.parent) or not _is_own_folder(folder)):
            return frozenset()
        return frozenset(entry.name for entry in folder.iterdir())

    def present(file: Path) -> bool:
        return file.name in entries(file.parent) and (file.is_symlink() or file.is_file())

    return [path for path in paths if present(root / path)]


def _is_own_folder(folder: Path) -> bool:
    """Not a link, which could lead anywhere, and not the top of another repository."""
    return folder.is_dir() and not folder.is_symlink() and not os.path.lexists(folder / ".git")


def write(index: Index, changes: Collection[Change], scratch: Path) -> None:
    """Carry out `changes`, whose results `index` holds, and put everything back if any step fails."""
    root, staged, aside = index.git.root, scratch / "new", scratch / "old"
    arriving = [change.path for change in changes if change.mode != ABSENT]
    # Filters and full disks do their failing here, before the tree is touched.
    index.git.run("checkout-index", f"--prefix={staged}/", "-z", "--stdin", feed=terminated(arriving))
    aside.mkdir()
    leaving = set(on_disk(root, (change.path for change in changes if change.old_mode != ABSENT)))
    for change in changes:
        if change.mode == ABSENT and change.path not in leaving:
            raise _refusal(f"The patch deletes {shown(change.path)}, which is outside the sparse checkout")
        if change.mode.startswith("100") and change.old_mode.startswith("100") and change.path in leaving:
            _keep_permissions(root / change.path, staged / change.path)

    with ExitStack() as undo:

        def move(source: Path, target: Path) -> None:
            shutil.move(source, target)
            undo.callback(shutil.move, target, source)

        @cache
        def make(folder: Path) -> None:
            if folder == root:
                return
            make(folder.parent)
            if not os.path.lexists(folder):
                folder.mkdir()
                undo.callback(folder.rmdir)
            elif not _is_own_folder(folder):
                raise _in_the_way(folder.relative_to(root))

        for number, path in enumerate(leaving):
            move(root / path, aside / str(number))
        for number, path in enumerate(arriving, len(leaving)):
            target = root / path
            make(target.parent)
            if os.path.lexists(target):
                if not _is_hollow(target):
                    raise _in_the_way(Path(path))
                move(target, aside / str(number))
            move(staged / path, target)
        undo.pop_all()

    for folder in {(root / path).parent for path in leaving}:
        _prune(folder, root)


def _keep_permissions(old: Path, new: Path) -> None:
    """Git knows only the executable bit, and would make a private file readable by everyone."""
    access = old.stat().st_mode & 0o666
    new.chmod(access | ((access & 0o444) >> 2 if new.stat().st_mode & 0o100 else 0))


def _is_hollow(folder: Path) -> bool:
    return _is_own_folder(folder) and all(map(_is_hollow, folder.iterdir()))


def _prune(folder: Path, root: Path) -> None:
    """Remove emptied folders as git does, but not the one that the user stands in."""
    with suppress(OSError):
        while folder not in (root, Path.cwd()):
            folder.rmdir()
            folder = folder.parent


def _in_the_way(path: Path) -> RemoteChildError:
    return _refusal(f"{shown(str(path))} is in the patch's way")


def _refusal(cause: str) -> RemoteChildError:
    return RemoteChildError(
        Code.PATCH_CONFLICT, f"{cause}, so nothing was changed. Use --branch to get the work as a commit."
    )
