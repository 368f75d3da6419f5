"""The calls that start work: invite, spawn, retry and follow-up."""

from typing import Literal

import msgspec
from msgspec import Struct

from admission import views
from admission.control.context import Context, Json
from admission.rules import family, inviting, orders, queries
from admission.rules.describe import LOCAL
from admission.rules.ids import short_id
from admission.rules.inviting import Task
from admission.store.placement import Launch
from admission.verifiers import Workload, github_workload, oidc_workload
from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.values import Count, Label

Environment = tuple[bytes, ...]  # the caller's, as NAME=value


class GitHubJob(Struct, tag="github", forbid_unknown_fields=True):
    repo: Label
    workflow: Label
    ref: str
    run: Count | Literal["any"]
    repo_id: Count | None = None
    owner_id: Count | None = None
    run_attempt: Count = 1
    event: Label = "workflow_dispatch"
    environment: str | None = None
    sha: Label | None = None
    called_workflow: str | None = None
    issuer: str | None = None


class OidcJob(Struct, tag="oidc", forbid_unknown_fields=True):
    issuer: str
    claims: dict[str, str]


class ProofJob(Struct, tag="proof", forbid_unknown_fields=True):
    pass


async def invite(
    context: Context,
    *,
    task: Task,
    job: GitHubJob | OidcJob | ProofJob,
    ticket: Label | None = None,
    ttl: float | None = None,
    environment: Environment = (),
) -> views.Invited:
    workload, route = await _workload(context, job, environment), context.service.route
    minted = await context.write(
        inviting.invite, task, workload, nearby=not route.public, ticket=ticket, ttl=ttl
    )
    return context.service.keyring.invitation(minted, route.address)


async def spawn(
    context: Context,
    *,
    task: Task,
    on: Label | None = None,
    command: tuple[str, ...] = (),
    folder: str | None = None,
    environment: Environment = (),
) -> Json:
    if on != LOCAL:
        raise RemoteChildError(Code.INVALID, f"There is no target {on!r}. Use --on local.")
    if not context.caller.on_host:
        raise RemoteChildError(Code.FORBIDDEN, "Only the service's own user may run a command on its host.")
    if not command:
        raise RemoteChildError(Code.INVALID, "A local child needs a command. Put one after `--`.")
    shell = short_id("")
    context.dispatcher.shells.remember(shell, environment)
    return await context.write_once(
        orders.spawn, task, Launch(on=on, command=command, folder=folder, shell=shell)
    )


async def retry(
    context: Context, *, name: str, run_id: Count | None = None, environment: Environment = ()
) -> views.Retried:
    """Begin a new attempt. A child that was invited by hand gets a new invitation, for `run_id` if given."""
    launch = await _refresh_shell(context, name, environment)
    last = None if launch else await context.read(orders.last_invitation, name)
    workload = last.workload if last else None
    if run_id is not None:
        if workload is None:
            raise RemoteChildError(Code.INVALID, "Only a GitHub job that was invited by hand takes a run id.")
        workload = workload.pinned(run_id)
    child = msgspec.json.decode(await context.write_once(orders.retry, name), type=views.ChildInfo)
    route = context.service.route
    if last and (
        minted := await context.write(orders.invite_again, name, workload, last.ticket, not route.public)
    ):
        invited = context.service.keyring.invitation(minted, route.address)
        return views.Retried(child=await context.read(queries.show, name=name), invited=invited)
    return views.Retried(child=child, invited=None)


async def follow_up(
    context: Context,
    *,
    name: str,
    text: str,
    deadline: orders.Deadline | None = None,
    environment: Environment = (),
) -> Json:
    await _refresh_shell(context, name, environment)
    return await context.write_once(orders.follow_up, name=name, text=text, deadline=deadline)


CALLS = (invite, spawn, retry, follow_up)


async def _refresh_shell(context: Context, name: str, environment: Environment) -> Launch | None:
    launch = (await context.read(family.find, name)).launch
    if launch and launch.shell and environment and context.caller.on_host:
        context.dispatcher.shells.remember(launch.shell, environment)
    return launch


async def _workload(
    context: Context, job: GitHubJob | OidcJob | ProofJob, environment: Environment
) -> Workload | None:
    issuers = context.service.config.issuers
    if isinstance(job, OidcJob):
        return oidc_workload(issuers, issuer=job.issuer, claims=job.claims)
    if isinstance(job, GitHubJob):
        if job.repo_id is None or job.owner_id is None:
            raise RemoteChildError(Code.INVALID, "Give the repository's ids with --repo-id and --owner-id.")
        return github_workload(issuers, **msgspec.structs.asdict(job))
    return None
