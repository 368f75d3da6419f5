"""A GitHub Actions job as people describe it, turned into the claims that its token will have."""

import re
from collections.abc import Sequence
from typing import Literal

from admission.verifiers.issuers import Issuer, find_issuer, invalid, typed
from admission.verifiers.workload import Workload, exact

_WORKFLOWS = ".github/workflows/"
_REPO = r"[A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+"
_COMMIT = r"[0-9a-fA-F]{40}(?:[0-9a-fA-F]{24})?"
_FILE = r"[^/]+\.ya?ml"


def github_workload(
    issuers: Sequence[Issuer],
    *,
    repo: str,
    repo_id: int,
    owner_id: int,
    workflow: str,
    ref: str,
    run: int | Literal["any", "pending"],
    run_attempt: int = 1,
    event: str = "workflow_dispatch",
    environment: str | None = None,
    sha: str | None = None,
    called_workflow: str | None = None,
    issuer: str | None = None,
) -> Workload:
    """A run of `workflow` on `ref`. A "pending" run admits nobody until the workload is `pinned`."""
    trusted = find_issuer(issuers, issuer or "github")
    if trusted.kind != "github":
        raise invalid(f"{trusted.iss} is a {trusted.kind} issuer. Describe its job with --claim NAME=VALUE.")
    claims = {
        "repository_id": _number("The repository id", repo_id),
        "repository_owner_id": _number("The owner id", owner_id),
        "ref": _ref(ref),
        "event_name": _shaped("The event", event, "[a-z_]+", "workflow_dispatch"),
    }
    if run not in ("any", "pending"):
        claims["run_id"] = _number("The run id", run)
    if environment is not None:
        claims["environment"] = exact("The environment", environment)
    if sha is not None:
        claims["sha"] = _shaped("The commit", sha, _COMMIT, "the output of `git rev-parse HEAD`").lower()
    if called_workflow is not None:
        claims["job_workflow_ref"] = _shaped(
            "The called workflow",
            called_workflow,
            # A short ref after the "@" could be a branch or a tag, and the token spells out which.
            rf"{_REPO}/{re.escape(_WORKFLOWS)}{_FILE}@(?:refs/.+|{_COMMIT})",
            f"OWNER/REPO/{_WORKFLOWS}FILE.yml@ and refs/heads/BRANCH, refs/tags/TAG or a whole commit id",
        )
    claims["run_attempt"] = _number("The run attempt", run_attempt)
    return Workload(
        kind=trusted.kind,
        issuer=trusted.iss,
        claims=claims,
        pending=run == "pending",
        repo=_shaped("The repository", repo, _REPO, "OWNER/REPO"),
        workflow=_workflow_path(workflow),
    )


def _shaped(what: str, value: object, pattern: str, example: str) -> str:
    text = exact(what, value)
    if not re.fullmatch(pattern, text):
        raise invalid(f"{what} cannot be {text!r:.100}. Write it like {example}.")
    return text


def _number(what: str, value: object) -> str:
    return _shaped(what, value, "[1-9][0-9]{0,19}", "1234, a whole number above zero")


def _workflow_path(workflow: str) -> str:
    name = typed(workflow).removeprefix("./").removeprefix(_WORKFLOWS)
    return _WORKFLOWS + _shaped("The workflow", name, _FILE, f"agent.yml, a file in {_WORKFLOWS}")


def _ref(ref: str) -> str:
    name = _shaped("The ref", ref, r"[^ ~^:?\[\\]+(?<!/)", "main, refs/heads/main or refs/tags/v1")
    if re.fullmatch(_COMMIT, name):
        raise invalid("The ref is a commit id. Give the branch or tag that the workflow runs on.")
    if name.startswith("refs/"):
        return name
    return f"refs/{name}" if name.startswith(("heads/", "tags/")) else f"refs/heads/{name}"
