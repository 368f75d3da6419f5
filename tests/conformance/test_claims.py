"""Only the invited job gets in. The parent learns why another did not, and that job learns only a code."""

import jwt
import pytest

from admission.testing import Repository
from admission.verifiers.keys import FRESH, OLDEST, PAUSE
from remote_child.protocol.errors import ADVICE, Code
from remote_child.protocol.invitation import PLAIN_AUDIENCE
from tests.conformance.world import accepted, impostor, raises, refused

WRONG = {
    "iss": ("https://elsewhere.invalid", Code.TOKEN_INVALID),
    "aud": (PLAIN_AUDIENCE, Code.TOKEN_INVALID),
    "repository_id": ("23", Code.CLAIM_MISMATCH),
    "repository_owner_id": ("12", Code.CLAIM_MISMATCH),
    "workflow_ref": ("octo-org/widgets/.github/workflows/other.yml@refs/heads/main", Code.CLAIM_MISMATCH),
    "ref": ("refs/heads/Main", Code.CLAIM_MISMATCH),
    "event_name": ("pull_request", Code.CLAIM_MISMATCH),
    "run_id": ("1", Code.CLAIM_MISMATCH),
    "run_attempt": ("2", Code.RUN_REPEATED),
    "environment": ("staging", Code.CLAIM_MISMATCH),
    "sha": ("0" * 40, Code.CLAIM_MISMATCH),
}
CALLED = "octo-org/tools/.github/workflows/agent.yml@refs/tags/v2"


@pytest.fixture
def token():
    return lambda worker, **claims: worker.job.token(worker.audience, **claims)


async def pinned_in_every_way(world):
    worker = await world.invite("job", environment="production", sha=world.github.repo.sha, ticket="T-1")
    worker.job.claims["environment"] = "production"
    return worker


async def evidence(world, reply, code):
    """What the parent is shown of a refusal that told the worker no more than its code."""
    assert refused(reply, code).message == ADVICE[code]
    info = await world.show("job")
    assert (info.state, info.child_id) == ("invited", None)
    assert info.last_refusal.evidence.items() <= (await world.audit("job", "refused"))[-1].data.items()
    return info.last_refusal.evidence


async def test_each_wrong_claim_is_refused_and_the_right_job_is_admitted_afterwards(world, token):
    worker = await pinned_in_every_way(world)
    for claim, (value, code) in WRONG.items():
        facts = await evidence(world, await worker.admit(proof=token(worker, **{claim: value})), code)
        assert (facts["claim"], facts["received"]) == (claim, value)
    facts = await evidence(world, await worker.admit(ticket="T-2"), Code.CLAIM_MISMATCH)
    assert (facts["claim"], facts["wanted"], facts["received"]) == ("ticket", "T-1", "T-2")
    accepted(await worker.admit())


async def test_each_missing_claim_is_refused_by_name(world, token):
    worker = await pinned_in_every_way(world)
    for claim in (*WRONG, "iat", "exp"):
        code = Code.TOKEN_INVALID if claim in ("iss", "aud", "iat", "exp") else Code.CLAIM_MISSING
        facts = await evidence(world, await worker.admit(proof=token(worker, **{claim: None})), code)
        assert facts["claim"] == claim
    accepted(await worker.admit())


async def test_a_token_that_is_forged_stale_or_made_for_another_is_refused(world, token):
    worker, other = await world.invite("job"), await world.invite("other")
    other.key = worker.key
    claims = jwt.decode(token(worker), options={"verify_signature": False})
    for proof in (
        token(worker, forged=True),
        jwt.encode(claims, "a shared secret of thirty-two bytes", "HS256"),
        jwt.encode(claims, None, "none"),
        token(worker, iat=int(world.clock.now()) - 3600),
        worker.job.token(impostor(worker).audience),
        worker.job.token(other.audience),
        "not a token",
    ):
        await evidence(world, await worker.admit(proof=proof), Code.TOKEN_INVALID)
    accepted(await worker.admit())


async def test_a_repository_is_known_by_its_ids_whatever_it_is_called(world):
    for name in "Octo-Org/Widgets", "octo-org/gadgets":
        worker = await world.invite(run=world.github.run(repo=Repository(name)), repo="octo-org/widgets")
        worker.job.claims["sub"] = "repo:octo-org@11/gadgets@22:ref:refs/heads/main"
        accepted(await worker.admit())
    squatter = await world.invite(run=world.github.run(repo=Repository(id=99)), repo_id=22)
    refused(await squatter.admit(), Code.CLAIM_MISMATCH)


async def test_a_job_may_name_an_environment_that_the_invitation_does_not(world):
    worker = await world.invite()
    worker.job = worker.job.run.job(environment="production")
    accepted(await worker.admit())


async def test_caller_and_callee_are_separate_constraints(world, token):
    by_caller, by_both = await world.invite(), await world.invite("job", called_workflow=CALLED)
    accepted(await by_caller.admit(proof=token(by_caller, job_workflow_ref=CALLED)))
    assert (await evidence(world, await by_both.admit(), Code.CLAIM_MISMATCH))["claim"] == "job_workflow_ref"
    other_caller = token(by_both, job_workflow_ref=CALLED, workflow_ref=CALLED)
    assert (await evidence(world, await by_both.admit(proof=other_caller), Code.CLAIM_MISMATCH))[
        "claim"
    ] == "workflow_ref"
    accepted(await by_both.admit(proof=token(by_both, job_workflow_ref=CALLED)))


async def test_show_gives_the_claim_what_was_wanted_and_what_came(world):
    worker = await world.invite("job", run=world.github.run(ref="refs/heads/dev"), ref="main")
    facts = await evidence(world, await worker.admit(), Code.CLAIM_MISMATCH)
    assert (facts["claim"], facts["wanted"], facts["received"]) == (
        "ref",
        "refs/heads/main",
        "refs/heads/dev",
    )
    assert "should be 'refs/heads/main', and was 'refs/heads/dev'" in (await world.show("job")).evidence
    with raises(Code.INVALID, "wildcard"):
        await world.invite(ref="release/*")


async def test_a_rerun_job_is_pointed_to_retry(world):
    admitted, unadmitted = await world.running(), await world.invite()
    for worker, code in (admitted, Code.INVITATION_SPENT), (unadmitted, Code.RUN_REPEATED):
        rerun = impostor(worker)
        rerun.job = worker.job.run.job(run_attempt=2)
        assert "remote-child retry" in refused(await rerun.admit(), code).message


async def test_with_no_keys_yet_an_outage_means_try_again(world):
    worker = await world.invite("job")
    with world.github.outage("keys"):
        assert refused(await worker.admit(), Code.ISSUER_UNAVAILABLE).retry
    await world.elapse(PAUSE)
    accepted(await worker.admit())


async def test_the_last_good_keys_serve_through_an_outage_but_not_for_ever(world):
    await world.running()
    with world.github.outage("keys"):
        await world.clock.advance(2 * FRESH)
        accepted(await (await world.invite()).admit())
        await world.clock.advance(OLDEST)
        refused(await (await world.invite()).admit(), Code.ISSUER_UNAVAILABLE)


async def test_a_new_key_id_costs_one_fetch_and_made_up_ones_cost_no_more(world):
    await world.running()
    world.github.rotate()
    await world.running()
    worker = await world.invite()
    for number in range(5):
        refused(
            await worker.admit(proof=world.github.sign({"iss": world.github.url}, kid=str(number))),
            Code.ISSUER_UNAVAILABLE,
        )
    assert world.github.calls["keys"] == 2
    accepted(await worker.admit())
