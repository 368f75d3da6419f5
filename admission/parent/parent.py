"""A parent: it starts children, watches them, and settles what they ask."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypedDict, Unpack, cast

from admission import views
from admission.home import Home
from admission.parent import tasks
from admission.parent.channel import Channel, LocalService, names_remote_service
from admission.parent.child import Child
from admission.parent.inbox import Inbox
from admission.parent.subagents import Subagent, subagents
from admission.parent.tasks import Duration, TaskOptions, describe_task, environment, seconds
from admission.parent.waiting import events, wait
from admission.targets import Destination, TargetInfo
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.values import Blob

if TYPE_CHECKING:
    from admission.workspace import Workspace

_PAGE = 500


class Where(TypedDict, total=False):
    on: str | None  # a target's name
    labels: Iterable[str]
    zone: str | None
    parallel: int | None  # the most that run at once, of this parent's tasks that ask for the same
    repo: str | None
    workflow: str | None
    ref: str | None
    command: Sequence[str]
    acp: bool  # the command is an ACP agent


class SpawnOptions(Where, TaskOptions, total=False):
    pass


def parent_name(name: str | None = None) -> str:
    """The parent that was asked for, else the one in the environment, else `default`."""
    name = (name or os.environ.get("REMOTE_CHILD_PARENT", "")).strip()
    if not name and os.environ.get("REMOTE_CHILD_ID"):
        raise RemoteChildError(
            Code.FORBIDDEN,
            "This process is a child, so it does not act as the parent 'default'. "
            "Use `remote-child-worker` to talk to its parent, or name a parent of its own with --parent.",
        )
    return name or "default"


class Parent:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.inbox = Inbox(channel)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        name: str | None = None,
        *,
        home: str | Path | None = None,
        url: str | None = None,
        credential: str | None = None,
        ca: str | Path | None = None,
    ) -> AsyncIterator[Self]:
        """Connect to this user's service, starting it if need be. Children outlive the connection.

        `url`, `credential` and `ca` name a service on another machine instead. Unless `home` is given,
        they default to REMOTE_CHILD_URL, REMOTE_CHILD_CREDENTIAL and REMOTE_CHILD_CA.
        """
        from admission.parent.http_channel import local_channel
        from admission.parent.remote import remote_channel

        async with (
            remote_channel(name, url, credential, ca)
            if url or credential or (home is None and names_remote_service())
            else local_channel(LocalService(Home(home), parent_name(name)))
        ) as channel:
            parent = cls(channel)
            await parent.hello()
            yield parent

    async def hello(self) -> views.ParentInfo:
        """Tie this client to the parent's present session, so that a replacement shuts it out."""
        info = await self.channel.call("hello", views.ParentInfo)
        self.channel.session_id = info.session_id
        return info

    async def spawn(
        self,
        task: str,
        *,
        folder: str | Path | None = None,
        to: Destination | None = None,
        workspace: "Workspace | bool" = True,
        key: str | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Child:
        """Hand a task to a new child, and return at once. `folder` stands in for the working directory.

        The child starts from a `snapshot` of that folder's repository, unless given one or told False.
        `to` is a `destination`, in place of the options that make one.
        """
        where = cast(Where, {name: value for name, value in options.items() if name in Where.__annotations__})
        what = cast(TaskOptions, {name: value for name, value in options.items() if name not in where})
        if to and where:
            raise TypeError(f"give either `to` or {next(iter(where))!r}")
        to = to or await self.destination(folder, **where)
        if workspace is True:
            workspace = await self.snapshot(folder or to.wish.folder, to=to)
        if workspace:
            what["inputs"] = {**workspace.inputs, **what.get("inputs", {})}
        info = await self.channel.call(
            "spawn",
            views.ChildInfo,
            key,
            task=await describe_task(self.channel, task, what),
            wish=to.wish,
            environment=environment(self.channel),
        )
        return Child(self.channel, info)

    async def destination(self, folder: str | Path | None = None, **where: Unpack[Where]) -> Destination:
        """Where a `spawn` with these options would lead. It raises whatever would refuse that spawn."""
        wish = {name: value for name, value in where.items() if value is not None} | {
            "labels": tasks.several(where.get("labels", ())),
            "command": tasks.several(where.get("command", ())),
            "folder": str(Path.cwd() / (folder or "")) if self.channel.on_host else None,
        }
        return await self.channel.call(
            "destination", Destination, wish=wish, environment=environment(self.channel)
        )

    async def snapshot(
        self, folder: str | Path | None = None, *, to: Destination | None = None, untracked: bool = False
    ) -> "Workspace":
        """Send the working tree as it is now, once for any number of children that go `to` one place."""
        from admission.workspace import send

        local, repo = (to.local, to.repo) if to else (False, None)
        return await send(self.upload, Path(folder or ""), untracked=untracked, local=local, repo=repo)

    async def targets(self) -> list[TargetInfo]:
        """The targets that this parent may use, with their load and health."""
        return await self.channel.call("targets", list[TargetInfo])

    async def invite(
        self,
        task: str,
        *,
        repo: str,
        workflow: str,
        ref: str,
        run_id: int | Literal["any"],
        repo_id: int | None = None,
        owner_id: int | None = None,
        run_attempt: int = 1,
        event: str = "workflow_dispatch",
        environment: str | None = None,
        sha: str | None = None,
        called_workflow: str | None = None,
        issuer: str | None = None,
        ticket: str | None = None,
        ttl: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> views.Invited:
        """Invite a GitHub Actions job that you start yourself."""
        job = {
            "type": "github",
            "repo": repo,
            "workflow": workflow,
            "ref": ref,
            "run": run_id,
            "repo_id": repo_id,
            "owner_id": owner_id,
            "run_attempt": run_attempt,
            "event": event,
            "environment": environment,
            "sha": sha,
            "called_workflow": called_workflow,
            "issuer": issuer,
        }
        return await self._invite(task, job, ticket, ttl, options)

    async def invite_by_claims(
        self,
        task: str,
        *,
        issuer: str,
        claims: Mapping[str, str],
        ticket: str | None = None,
        ttl: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> views.Invited:
        """Invite a job whose token from `issuer` has exactly these claims."""
        return await self._invite(
            task, {"type": "oidc", "issuer": issuer, "claims": dict(claims)}, ticket, ttl, options
        )

    async def invite_by_proof(
        self,
        task: str,
        *,
        ticket: str | None = None,
        ttl: Duration | None = None,
        **options: Unpack[TaskOptions],
    ) -> views.Invited:
        """Invite a runner that has no OIDC. Unlike the invitation, the result's `proof` is a secret."""
        return await self._invite(task, {"type": "proof"}, ticket, ttl, options)

    async def upload(self, source: bytes | str | Path) -> Blob:
        """Send bytes or a file to the service, for a task's `inputs`."""
        return await tasks.upload(self.channel, source if isinstance(source, bytes) else Path(source))

    async def child(self, name: str) -> Child:
        """The child with that name, child id or invitation id."""
        return Child(self.channel, await self.channel.call("show", views.ChildInfo, name=name))

    async def children(
        self,
        *,
        only: Literal["unfinished", "ended"] | None = None,
        limit: int | None = None,
        session_id: str | None = None,
    ) -> list[views.ChildInfo]:
        """This parent's children, oldest first. With `limit`, that many of the latest."""
        found: list[views.ChildInfo] = []
        before = None
        while size := _PAGE if limit is None else min(_PAGE, limit - len(found)):
            page = await self.channel.call(
                "page", views.Page, before=before, limit=size, only=only, session_id=session_id
            )
            found += page.children
            if (before := page.before) is None:
                break
        return found[::-1]

    async def list_subagents(self) -> list[Subagent]:
        """The same children, as rows like those of Prime Agent's function of this name."""
        return subagents(await self.children())

    async def wait(
        self,
        children: Iterable[Child | str],
        *,
        mode: Literal["any", "all"] = "all",
        timeout: Duration | None = None,
    ) -> views.Waited:
        """Wait until any or all have ended, until one of them has a request open, or until `timeout`."""
        children = [children] if isinstance(children, str) else children
        names = [child if isinstance(child, str) else child.info.ref for child in children]
        return (
            await wait(self.channel, names, mode, timeout)
            if names
            else views.Waited(why="ended", children=[])
        )

    def events(
        self, after: int = 0, *, name: str | None = None, follow: bool = True
    ) -> AsyncIterator[views.Event]:
        """The audit past the cursor `after`: of one child, even a deleted one, or of the whole family."""
        return events(self.channel, name, after, follow)

    async def approve(self, request_id: str) -> views.Request:
        return await self.channel.call("approve", views.Request, id=request_id.strip())

    async def deny(self, request_id: str, reason: str = "") -> views.Request:
        return await self.channel.call("deny", views.Request, id=request_id.strip(), text=reason)

    async def answer(self, request_id: str, text: str) -> views.Request:
        return await self.channel.call("answer", views.Request, id=request_id.strip(), text=text)

    async def delete(self, name: str) -> views.ChildInfo:
        """Delete a child. Deleting it again does nothing."""
        return await self.channel.call("delete", views.ChildInfo, name=name)

    async def close(self) -> views.ParentInfo:
        """Revoke this parent's invitations, stop its children, and start no more."""
        return await self.channel.call("close", views.ParentInfo)

    async def replace(self) -> views.ParentInfo:
        """Close this parent, and become a new one of the same name."""
        info = await self.channel.call("replace", views.ParentInfo)
        self.channel.session_id = info.session_id
        return info

    async def status(self) -> views.Status:
        return await self.channel.call("status", views.Status)

    async def _invite(
        self,
        task: str,
        job: Mapping[str, object],
        ticket: str | None,
        ttl: Duration | None,
        options: TaskOptions,
    ) -> views.Invited:
        return await self.channel.call(
            "invite",
            views.Invited,
            task=await describe_task(self.channel, task, options),
            job=job,
            ticket=ticket,
            ttl=seconds(ttl),
            environment=environment(self.channel),
        )
