"""A worker that goes quiet is shown as it is, and is heard again if it returns."""

import asyncio
import threading

from remote_child.protocol.errors import Code
from remote_child.protocol.frames import Acknowledge, Message
from tests.conformance.world import Agent, accepted, refused
from worker_sdk import MemoryTransport, admit


async def test_one_that_returns_in_time_runs_on_as_the_same_child(world):
    agent = await world.agent("job")
    before = await world.show("job")
    agent.cut()
    await world.reaches("job", state="disconnected", health="lost")
    agent.mend()
    after = await world.reaches("job", state="running")
    assert (after.child_id, after.attempt, after.epoch) == (before.child_id, 1, 2)
    await agent.finish()
    assert (agent.models_started, (await world.show("job")).state) == (1, "completed")


async def test_one_that_returns_too_late_is_told_to_stop_and_its_last_checkpoint_is_kept(world):
    agent = await world.agent("job")
    agent.cut()
    await world.until(agent.child.checkpoint("Half done"))
    lost = await world.reaches("job", state="uncertain", reason="silence")
    assert lost.may_run_until > lost.changed_at
    agent.mend()
    await world.until(agent.task)

    info = await world.show("job")
    assert (agent.child.stop_reason, info.state, info.may_run_until) == ("silence", "cancelled", None)
    assert [item.state for item in await world.parent.inbox.items()] == ["uncertain", "cancelled"]
    successor = Agent(world, await world.retry("job"))
    await world.until(successor.opened())
    assert await world.until(successor.child.restore()) == b"Half done"


async def test_one_that_lost_its_lease_can_say_what_it_did_and_no_more(world):
    worker = await world.running("job")
    await (await world.child("job")).steer("Go left")
    await worker.poll(received=1)
    await world.elapse(46)
    for reply in await worker.send(Message("Hello")), await worker.poll(), await worker.attach():
        refused(reply, Code.FENCED)
    accepted(await worker.send(Acknowledge(1)))
    accepted(await worker.write(b"Last words"))
    assert (await world.statuses("job"), (await world.show("job")).state) == (["applied"], "uncertain")


async def test_one_whose_event_loop_is_blocked_for_minutes_is_never_missed(world):
    invited, transport = await world.invite("job"), MemoryTransport(world.send)
    blocked, released = threading.Event(), threading.Event()

    async def work():
        text, trust, proof = invited.invited.invitation, invited.invited.service_key, invited.job.proof
        async with admit(text, trust=trust, proof=proof, transport=transport, clock=world.clock, env={}):
            blocked.set()
            released.wait()

    job = asyncio.create_task(asyncio.to_thread(asyncio.run, work()))
    try:
        await world.eventually(blocked.is_set)
        await world.elapse(180)
    finally:
        released.set()
        await world.until(job)
    assert [event.kind for event in await world.audit("job")] == ["invited", "admitted", "started", "ended"]


async def test_disconnected_shows_after_two_intervals_and_the_lease_goes_after_three(world):
    await world.running("job")
    states = []
    for seconds in 29, 2, 13, 2:
        await world.elapse(seconds)
        states.append((await world.show("job")).state)
    assert states == ["running", "disconnected", "disconnected", "uncertain"]
