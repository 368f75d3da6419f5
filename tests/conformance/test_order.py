"""Nothing runs twice, an old epoch or attempt is shut out, and a race has one winner."""

import asyncio

import pytest
from msgspec.structs import replace

from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.frames import Attach, Message, Meter, Output
from remote_child.protocol.replies import Admitted, Attached
from remote_child.protocol.values import Usage
from tests.conformance.world import accepted, refused


async def texts(world):
    return [item.text for item in await world.parent.inbox.items() if item.kind == "message"]


async def test_a_duplicate_gets_the_recorded_result_and_a_skipped_or_old_number_is_refused(world):
    await world.restart(message_rate=100)
    worker = await world.running()
    first = worker.frame(Message("One"))
    result = accepted(await worker.exchange(first))
    await world.restart()
    assert accepted(await worker.exchange(first)) == result
    assert accepted(await worker.exchange(replace(first, number=2))) == result

    refused(await worker.send(Message("Three"), number=3), Code.SEQUENCE_GAP)
    refused(await worker.send(Message("One again"), number=1), Code.SEQUENCE_STALE)
    refused(await worker.send(Message("Two"), number=2, key=None), Code.FRAME_MALFORMED)
    accepted(await worker.send(Message("Two"), number=2))
    refused(await worker.exchange(first), Code.SEQUENCE_STALE)
    assert await texts(world) == ["One", "Two"]


async def test_a_repeat_does_not_use_up_the_message_rate(world):
    worker = await world.running()
    frame = worker.frame(Message("One"))
    for _ in range(5):
        await worker.exchange(frame)
    accepted(await worker.send(Message("Two")))


async def test_a_frame_that_can_never_succeed_is_not_told_to_try_again(world):
    worker = await world.running()
    for _ in range(5):
        refused(await worker.send(Message("Two"), number=2), Code.SEQUENCE_GAP)
    await worker.report()
    refused(await worker.send(Message("One")), Code.FENCED)


async def test_a_gap_in_one_stream_holds_up_no_other(world):
    worker = await world.running()
    refused(await worker.send(Message("Two"), number=2), Code.SEQUENCE_GAP)
    accepted(await worker.send(Meter(Usage("test"))))
    accepted(await worker.write(b"Output"))
    accepted(await worker.upload("plan", b"The plan"))


async def test_output_goes_by_offset(world):
    worker = await world.running("job")
    for offset, data in (0, b"abc"), (0, b"abc"), (1, b"bcde"), (0, b"XY"):
        accepted(await worker.send(Output(offset, data)))
    refused(await worker.send(Output(6, b"g")), Code.SEQUENCE_GAP)
    assert await (await world.child("job")).logs() == b"abcde"


async def test_an_old_epoch_is_shut_out_but_for_the_final_report(world):
    worker = await world.running("job")
    held = await world.held_heartbeat(worker)
    assert accepted(await worker.send(Attach(worker.stamp))).epoch == 2
    refused(await held, Code.EPOCH_STALE)
    for body in Message("Old"), Output(0, b"Old"), Attach(worker.stamp):
        refused(await worker.send(body, epoch=1), Code.EPOCH_STALE)
    worker.epoch = 1
    accepted(await worker.report())
    assert (await texts(world), (await world.show("job")).state) == ([], "completed")


async def test_retry_shuts_out_the_old_attempt_at_once_and_says_how_long_it_may_run(world):
    await world.restart(message_rate=100)
    old = await world.running("job")
    lease_until = (await world.show("job")).lease_until
    await world.elapse(46)
    new = await world.retry("job")
    assert (await world.show("job")).may_run_until == lease_until
    for admitted in False, True:
        if admitted:
            identity = accepted(await new.admit()).identity
            assert identity == replace(old.admitted.identity, attempt=2)
        for reply in (
            await old.send(Message("Old")),
            await old.write(b"Old"),
            await old.poll(),
            await old.report(),
        ):
            assert refused(reply, Code.FENCED) and (reply.standing, reply.reason) == ("fenced", "retried")
    refused(await old.send(Message("Old"), attempt=2), Code.LEASE_INVALID)
    assert (await texts(world), (await world.show("job")).state) == ([], "admitted")


async def test_two_reconnects_that_name_one_epoch_raise_it_by_one(world):
    worker = await world.running("job")
    frames = [worker.frame(Attach(worker.stamp)) for _ in range(2)]
    replies = await asyncio.gather(*map(worker.exchange, frames))
    won = [isinstance(reply.body, Attached) for reply in replies]
    refused(replies[won.index(False)], Code.EPOCH_STALE)
    assert (
        accepted(await worker.exchange(frames[won.index(True)])).epoch == (await world.show("job")).epoch == 2
    )


async def test_two_retries_together_begin_one_attempt_and_wait_waits_for_it(world):
    await (await world.running("job")).report("error")
    results = await asyncio.gather(world.retry("job"), world.retry("job"), return_exceptions=True)
    worker, loser = sorted(results, key=lambda result: isinstance(result, RemoteChildError))
    assert loser.code == Code.WRONG_STATE
    assert (await world.parent.wait(["job"], timeout=0)).why == "timeout"

    waiting = asyncio.create_task(world.parent.wait(["job"]))
    await worker.admit()
    await worker.report()
    (info,) = (await waiting).children
    assert [attempt.state for attempt in info.attempts] == ["error", "completed"]


@pytest.mark.parametrize("close_first", [True, False])
async def test_no_child_that_races_its_parents_closing_is_left_live(world, close_first):
    workers = [await world.invite() for _ in range(5)]
    await world.running()  # the issuer's keys are now at hand, so the race is close
    admissions = [worker.admit() for worker in workers]
    racers = [world.parent.close(), *admissions] if close_first else [*admissions, world.parent.close()]
    replies = await asyncio.gather(*racers)
    del replies[0 if close_first else -1]
    for reply, info in zip(replies, await world.parent.children(), strict=False):
        assert info.state == ("cancelling" if isinstance(reply.body, Admitted) else "revoked")
