"""Targets: the places where a child can run, and how a parent asks for one."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from remote_child.protocol.values import Label

LOCAL, GITHUB = "local", "github"
WORKER = "{worker}"
PARALLEL = 20  # as many jobs as GitHub's smallest plan runs at once

Kind = Literal["github", "local", "command"]
Several = Annotated[int, Meta(ge=1, le=100_000)]


class Target(Struct, frozen=True, kw_only=True):
    """A `[targets.NAME]` table."""

    kind: Kind
    labels: tuple[str, ...] = ()
    zone: str | None = None
    capacity: Several | None = None

    repo: str | None = None
    workflow: str | None = None
    ref: str | None = None
    environment: str | None = None
    issuer: str | None = None

    launch: tuple[str, ...] = ()
    claims: dict[str, str] = {}
    run: tuple[str, ...] = ()
    acp: bool = False
    folder: str | None = None

    @property
    def starts_worker(self) -> bool:
        """Whether we write the worker's command line, and so can say what it runs."""
        return self.kind == "local" or any(WORKER in word for word in self.launch)


class Targets(NamedTuple):
    configured: dict[str, Target]
    default: str | None = None

    @property
    def named(self) -> dict[str, Target]:
        """All that `--on` can name."""
        built_in = {GITHUB: Target(kind="github"), LOCAL: Target(kind="local")}
        return self.configured | {
            name: each for name, each in built_in.items() if name not in self.configured
        }


class Wish(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where and how a parent wants a task run."""

    on: Label | None = None
    labels: Annotated[tuple[Label, ...], Meta(max_length=32)] = ()
    zone: Label | None = None
    parallel: Several | None = None
    repo: Label | None = None
    workflow: Label | None = None
    ref: Label | None = None
    command: tuple[str, ...] = ()
    acp: bool = False
    folder: str | None = None


class Destination(Struct, frozen=True, kw_only=True):
    """A wish that the service has checked."""

    wish: Wish
    targets: list[str]  # those that it can be placed on
    local: bool  # all of them are the service's own machine
    repo: str | None  # OWNER/REPO, if all of them are workflows there
    at_once: int | None  # the most that run together
    lease: float  # how long a child works on while its parent is away, unless its task says
    parks: bool  # a relay keeps the result of a job that ends meanwhile


class TargetInfo(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    runs: str  # its workflow or its program
    labels: tuple[str, ...]
    zone: str | None
    automatic: bool  # a spawn that names no target can be placed here
    capacity: int | None
    load: int
    health: Literal["ready", "full", "failing", "cut_off"]
    problem: str | None
    resting_until: datetime | None
