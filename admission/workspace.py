"""Sending a parent's working tree to the service, for its children to start from."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from remote_child.client.patches import Work as Work
from remote_child.client.tasks import Workspace
from remote_child.git import snapshot
from remote_child.git.repository import Repository
from remote_child.protocol.values import Blob

# The owner and name in https://host/owner/name.git or git@host:owner/name.git
_HOSTED = re.compile(r"(?:(?!file:)\w+://[^/]+/|[^/:]+:(?!/))(?:.*/)?([^/]+/[^/]+?)(?:\.git)?/?")


async def send(
    upload: Callable[[Path], Awaitable[Blob]], folder: Path, *, untracked: bool, local: bool, repo: str | None
) -> Workspace:
    """Snapshot the repository that holds `folder`, for children on this machine or in `repo`."""
    repository = await asyncio.to_thread(Repository.find, folder)
    if repository is None:
        return Workspace({}, "no files, since this is not a git repository")
    remotes = await asyncio.to_thread(_hosted_remotes, repository) if repo else {}
    remote = remotes.get(repo.strip().lower()) if repo else None
    if remotes and not remote:
        return Workspace({}, f"no files, since {repo} is not a remote of this repository")
    with TemporaryDirectory(prefix="remote-child-") as scratch:
        taken = await asyncio.to_thread(
            snapshot.take,
            repository,
            Path(scratch),
            folder=folder,
            untracked=untracked,
            local=local,
            remote=remote,
        )
        return Workspace({name: await upload(file) for name, file in taken.files.items()}, taken.description)


def _hosted_remotes(repository: Repository) -> dict[str, str]:
    """Each remote's name, by the `owner/name` that it points to."""
    lines = (line.split() for line in repository.text("remote", "--verbose").splitlines())
    return {
        found[1].lower(): words[0] for words in lines if words[1:] and (found := _HOSTED.fullmatch(words[1]))
    }
