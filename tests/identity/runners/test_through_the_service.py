"""Jobs of other CI systems, with the real commands, service and worker."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from admission.testing import StandInGitHub, StandInIssuer
from tests.identity.support import PINS
from tests.laptop import BIN
from worker_sdk.wrapper.statuses import Status

# Stands for any program that prints a token: it asks the stand-in for the audience in its last argument.
TOKEN_PROGRAM = """#!{python}
import json, sys, urllib.request
audience = json.loads(sys.argv[-1])["aud"] if "--claims" in sys.argv else sys.argv[-1]
request = urllib.request.Request("{url}&audience=" + audience, headers={{"Authorization": "Bearer {bearer}"}})
print(json.load(urllib.request.urlopen(request))["value"])
"""
PROGRAMS = {"buildkite": "buildkite-agent", "circleci": "circleci", "oidc": "print-token"}


@pytest.fixture
def trusted(laptop):
    def trust(*issuers):
        laptop.configure("".join(stack.enter_context(issuer).config for issuer in issuers))
        return issuers

    with ExitStack() as stack:
        yield trust


def invite(laptop, issuer, name):
    claims = [f"--claim={claim}={value}" for claim, value in PINS[issuer.kind].items()]
    return laptop.json("invite", "--issuer", issuer.url, *claims, "--name", name, "--task", f"for {name}")


def environment(laptop, job, invited):
    """What a job of that system has, and no other way to a token."""
    env = laptop.job_env(job, invited)
    if name := PROGRAMS.get(job.issuer.kind):
        url, bearer = env.pop("ACTIONS_ID_TOKEN_REQUEST_URL"), env.pop("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
        (laptop.work / name).write_text(TOKEN_PROGRAM.format(python=sys.executable, url=url, bearer=bearer))
        (laptop.work / name).chmod(0o755)
        env["PATH"] = f"{laptop.work}{os.pathsep}{env['PATH']}"
    if job.issuer.kind == "oidc":
        env["REMOTE_CHILD_ID_TOKEN_COMMAND"] = 'print-token "$REMOTE_CHILD_AUDIENCE"'
    return env


def work(laptop, env, command="cat"):
    return subprocess.run([BIN / "remote-child-worker", command], env=env, cwd=laptop.work).returncode


def test_each_systems_worker_finds_its_token_and_is_admitted(laptop, trusted):
    for issuer in trusted(*map(StandInIssuer, PINS)):
        invited = invite(laptop, issuer, issuer.kind)
        assert work(laptop, environment(laptop, issuer.job(), invited)) == 0, issuer.kind
        assert laptop.run("logs", issuer.kind).stdout.decode() == f"for {issuer.kind}"


def test_a_fixed_audience_token_admits_once_and_a_refusal_does_not_use_it_up(laptop, trusted):
    [gitlab] = trusted(StandInIssuer("gitlab"))
    job = gitlab.job()
    token = job.env
    other = laptop.json("invite", "--issuer=gitlab", "--claim=project_id=987", "--name=other", "--task=x")
    assert work(laptop, laptop.job_env(job, other) | token) == Status.REFUSED
    assert all(word in laptop.run("show", "other").stdout for word in (b"project_id", b"987", b"22"))

    assert work(laptop, laptop.job_env(job, invite(laptop, gitlab, "first")) | token, "env") == 0
    assert b"REMOTE_CHILD_ID_TOKEN" not in laptop.run("logs", "first").stdout

    second = invite(laptop, gitlab, "second")
    laptop.run("shutdown")
    laptop.run("status")
    assert work(laptop, laptop.job_env(job, second) | token) == Status.REFUSED
    assert b"already admitted" in laptop.run("show", "second").stdout
    assert work(laptop, laptop.job_env(gitlab.job(), second)) == 0


def test_an_enterprise_issuer_is_chosen_by_its_url(laptop, trusted):
    [enterprise] = trusted(StandInGitHub(path="/_services/token"))
    job = enterprise.job()
    invited = laptop.invite(job, "job", "task", "--issuer", enterprise.url)
    assert work(laptop, laptop.job_env(laptop.github.job(), invited)) == Status.REFUSED
    assert work(laptop, laptop.job_env(job, invited)) == 0


def test_an_unsafe_invitation_is_refused_with_its_remedy(laptop, trusted):
    trusted(StandInIssuer("gitlab"))
    for issuer, claim, remedy in [
        ("gitlab", "ref=main", b"project_id"),
        ("gitlab", "project_path=octo-org/*", b"wildcard"),
        ("buildkite", "pipeline_id=1", b"[[issuers]]"),
    ]:
        refusal = laptop.run("invite", "--task=x", "--issuer", issuer, "--claim", claim, status=1).stderr
        assert remedy in refusal and refusal.count(b"\n") == 1
    assert laptop.json("list", "--all") == []
