"""Sending a parent's working tree to the service, for its children to start from."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from remote_child.client.tasks import Workspace
from remote_child.git import snapshot
from remote_child.git.repository import Repository
from remote_child.protocol.values import Blob
from remote_child.views import Destination

# The owner and name in https://host/owner/name.git or git@host:owner/name.git
_HOSTED = re.compile(r"(?:(?!file:)\w+://[^/]+/|[^/:]+:(?!/))(?:.*/)?([^/]+/[^/]+?)(?:\.git)?/?")


async def send(
    upload: Callable[[Path], Awaitable[Blob]], folder: Path, to: Destination | None, *, untracked: bool
) -> Workspace:
    """Snapshot the repository that holds `folder`, unless it could only go to the workflows of others."""
    repository = await asyncio.to_thread(Repository.find, folder)
    if repository is None:
        return Workspace({}, "no files, since this is not a git repository")
    remotes = await asyncio.to_thread(_hosted_remotes, repository)
    # For each target that may have the tree, the remote that it fetches from, if that is known.
    sources = [remotes.get(to.repos.get(name, "").lower()) for name in to.open_to(remotes)] if to else [None]
    if to and not sources:
        strangers = " or ".join(sorted({*to.repos.values()}))
        return Workspace({}, f"no files, since this repository has no remote at {strangers}")
    with TemporaryDirectory(prefix="remote-child-") as scratch:
        taken = await asyncio.to_thread(
            snapshot.take,
            repository,
            Path(scratch),
            folder=folder,
            untracked=untracked,
            local=bool(to and to.local),
            remote=sources[0] if len({*sources}) == 1 else None,
        )
        inputs = {name: await upload(file) for name, file in taken.files.items()}
    return Workspace(inputs, taken.description, tuple(sorted(remotes)))


def _hosted_remotes(repository: Repository) -> dict[str, str]:
    """Each remote's name, by the `owner/name` that it points to."""
    lines = (line.split() for line in repository.text("remote", "--verbose").splitlines())
    return {
        found[1].lower(): words[0] for words in lines if words[1:] and (found := _HOSTED.fullmatch(words[1]))
    }
