"""An invitation that is not good admits nobody, and tells its bearer nothing."""

import pytest
from msgspec.structs import replace

from remote_child.protocol.errors import ADVICE, Code
from remote_child.protocol.invitation import PREFIX
from remote_child.protocol.keys import SigningKey, format_service_key, from_text, to_text
from remote_child.protocol.replies import Refusal, Reply
from tests.conformance.world import Agent, accepted, impostor, raises, refused


async def expired(world, worker):
    await world.elapse(60)
    return worker


async def expired_and_not_yet_swept(world, worker):
    await world.clock.advance(60)
    return worker


async def revoked(world, worker):
    await (await world.child("job")).revoke()
    return worker


async def replaced_by_a_retry(world, worker):
    await revoked(world, worker)
    await world.retry("job")
    return worker


async def deleted(world, worker):
    await world.parent.delete("job")
    return worker


async def parent_closed(world, worker):
    await world.parent.close()
    return worker


async def wrong_secret(world, worker):
    return impostor(worker, secret=bytes(32))


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (expired, Code.INVITATION_EXPIRED),
        (expired_and_not_yet_swept, Code.INVITATION_EXPIRED),
        (revoked, Code.INVITATION_REVOKED),
        (replaced_by_a_retry, Code.INVITATION_REVOKED),
        (deleted, Code.INVITATION_REVOKED),
        (parent_closed, Code.INVITATION_REVOKED),
        (wrong_secret, Code.INVITATION_UNKNOWN),
    ],
)
async def test_it_is_refused_and_audited_before_any_child_exists(world, spoil, code):
    worker = await spoil(world, await world.invite("job", ttl=60))
    reply = await worker.admit()
    assert reply == Reply(Refusal(code, ADVICE[code], reply.body.reference))
    rows = {event.data["reference"]: event.data for event in await world.audit("job", "refused")}
    assert rows[reply.body.reference]["code"] == code
    assert not await world.audit("job", "admitted")


async def test_an_unknown_one_is_answered_as_a_wrong_secret_is(world):
    refusal = refused(await impostor(await world.invite(), id="inv_0").admit(), Code.INVITATION_UNKNOWN)
    assert refusal.reference in [event.data["reference"] for event in await world.audit(None, "refused")]


async def test_a_second_secret_stands_in_for_a_token(world):
    worker = world.worker(await world.parent.invite_by_proof("Work"))
    for wrong in "", worker.invited.proof[:-1], world.github.job().token(worker.audience):
        refused(await worker.admit(proof=wrong), Code.TOKEN_INVALID)
    accepted(await worker.admit())


async def test_a_worker_contacts_no_service_that_it_does_not_trust(world):
    invited, contacts = await world.invite(), []
    signed = from_text(invited.invited.invitation.removeprefix(PREFIX))
    stranger = SigningKey()
    for code, options in (
        (Code.INVITATION_UNTRUSTED, {"trust": ""}),
        (Code.INVITATION_UNTRUSTED, {"trust": format_service_key(stranger.public)}),
        (
            Code.INVITATION_UNTRUSTED,
            {"invitation": replace(invited.invitation, service_key=stranger.public).encode(stranger)},
        ),
        (Code.INVITATION_DAMAGED, {"invitation": invited.invitation.encode(stranger)}),
        (Code.INVITATION_DAMAGED, {"invitation": PREFIX + to_text(signed.replace(b"/v1/", b"/v2/"))}),
    ):
        with raises(code):
            await Agent(world, invited, contacts.append, **options).task
    assert contacts == []


async def test_it_never_holds_the_task(world):
    worker = await world.invite(task="A confidential task")
    assert b"confidential" not in from_text(worker.invited.invitation.removeprefix(PREFIX))
