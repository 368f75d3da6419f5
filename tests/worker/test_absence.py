"""A worker whose parent sleeps, or whose link is down."""

import asyncio
import threading

import pytest

from admission.testing import StandInGitHub
from admission.testing.clock import ManualClock
from remote_child.protocol.frames import Admit, Checkpoint
from remote_child.protocol.units import HOUR, MINUTE
from tests.worker.desk import open_desk, printed
from worker_sdk import RemoteChildError


async def work_until_stopped(gate):
    async with gate as child:
        child.write("ready")
        await asyncio.Event().wait()
    return child.stop_reason


async def cut_off(frame):
    raise ConnectionResetError


async def test_a_stale_token_is_replaced_while_the_parent_is_unreachable(tmp_path):
    clock, frames = ManualClock(), []
    github = StandInGitHub(clock=clock)
    job = github.job()

    async def unreachable_at_first(frame):
        if isinstance(frame, Admit):
            frames.append(frame)
        if clock.steady() < 7 * MINUTE:
            raise ConnectionResetError

    async with open_desk(tmp_path, clock, github=github) as desk:
        where = {"repo": "octo-org/widgets", "repo_id": 22, "owner_id": 11, "workflow": "remote-child.yml"}
        desk.invited = await desk.parent.invite("Work", **where, ref="main", run_id=job.run.id, ttl="15m")
        desk.on_frame = unreachable_at_first
        desk.freeze()

        async def work():
            async with desk.admit(proof=job.proof) as child:
                child.write(frames[-1].proof)

        working = asyncio.create_task(work())
        await clock.advance(7 * MINUTE - 1)
        desk.thaw()
        await clock.advance(12)
        await working
        assert await (await desk.parent.child(desk.invited.name)).logs() == b"***"
    assert frames[0].proof != frames[-1].proof and len({frame.request_id for frame in frames}) == 1


async def test_admission_is_given_up_after_fifteen_minutes(memory):
    await memory.invite()
    memory.freeze()
    working = asyncio.create_task(work_until_stopped(memory.admit()))
    await memory.clock.advance(15 * MINUTE - 1)
    assert not working.done()
    await memory.clock.advance(1)
    with pytest.raises(RemoteChildError, match="Gave up on admission after 15m"):
        await working


@pytest.mark.parametrize("step", [0, HOUR, -HOUR])
async def test_a_child_goes_on_through_a_frozen_service_and_a_stepped_clock(memory, step):
    handle = await memory.invite()
    async with memory.admit() as child:
        await memory.clock.advance(2)
        memory.freeze()
        child.write("while away")
        await memory.clock.advance(10 * MINUTE)
        memory.clock.step(step)
        memory.thaw()
        await memory.clock.advance(MINUTE)
        assert (child.stop_reason, (await handle.show()).state) == (None, "running")
    assert ((await handle.show()).state, await handle.logs()) == ("completed", b"while away")


async def test_a_worker_stops_itself_when_its_lease_ends_and_tells_the_parent_on_its_return(memory):
    handle, stopped_at = await memory.invite(lease="2m"), []

    async def work():
        async with memory.admit() as child:
            child.write("ready")
            try:
                await memory.clock.sleep(1)
                for number in range(8):
                    await child.send(f"message {number}")
                await asyncio.Event().wait()
            finally:
                stopped_at.append(memory.clock.steady())

    working = asyncio.create_task(work())
    await printed(handle, "ready")
    memory.freeze()
    await memory.clock.advance(10 * MINUTE)
    assert stopped_at == [pytest.approx(2 * MINUTE)]
    memory.thaw()
    await memory.clock.advance(15)
    await working
    info = await handle.show()
    assert (info.state, info.reason) == ("cancelled", "parent_away")
    texts = [item.text for item in await memory.parent.inbox.items() if item.kind == "message"]
    assert texts == [f"message {number}" for number in range(8)]


async def test_nothing_blocks_while_the_parent_is_away_and_old_checkpoints_are_not_kept(memory):
    handle, named = await memory.invite(allow=["read:*"]), []

    async def note_checkpoints(frame):
        named.append(isinstance(frame.body, Checkpoint))

    async with memory.admit() as child:
        memory.on_frame = cut_off
        for number in range(10):
            await child.checkpoint(f"step {number}")
        await child.send("hello")
        await child.report_usage(input_tokens=5)
        assert await child.ask_permission("read:README.md")
        memory.on_frame = note_checkpoints
        await memory.clock.advance(6)
    info = await handle.show()
    await handle.fetch("checkpoint", memory.folder / "last")
    assert ((memory.folder / "last").read_text(), sum(named), info.usage.input_tokens) == ("step 9", 2, 5)


async def test_limits_hold_while_the_parent_is_away(memory):
    timed = await memory.invite(time_limit="1m")
    working = asyncio.create_task(work_until_stopped(memory.admit()))
    await printed(timed, "ready")
    costly = await memory.invite(max_cost_usd=1)
    async with memory.admit(interrupt=False) as child:
        memory.freeze()
        memory.on_frame = cut_off
        await child.report_usage(cost_usd=1.5)
        assert await child.stopped() == "cost_limit"
        await memory.clock.advance(MINUTE)
        memory.on_frame = None
        memory.thaw()
        await memory.clock.advance(6)
    assert await working == "time_limit"
    assert [(await each.show()).reason for each in (timed, costly)] == ["time_limit", "cost_limit"]


async def test_a_finished_worker_lingers_for_its_lease_and_then_says_delivery_is_unconfirmed(memory, caplog):
    await memory.invite(lease="20m")
    async with memory.admit() as child:
        memory.freeze()
        completing = asyncio.create_task(child.complete())
        await memory.clock.advance(20 * MINUTE - 1)
        assert not completing.done()
        await memory.clock.advance(1)
        assert await completing == "unconfirmed"
    assert "may lack this attempt's result" in caplog.text


async def test_a_body_that_blocks_its_event_loop_keeps_its_lease(memory):
    handle, gate, release = await memory.invite(lease="1m"), memory.admit(), threading.Event()

    async def work():
        async with gate as child:
            child.write("ready")
            release.wait()

    working = asyncio.create_task(asyncio.to_thread(asyncio.run, work()))
    await printed(handle, "ready")
    await memory.clock.advance(2 * MINUTE)
    release.set()
    await working
    kinds = {event.kind async for event in handle.events(follow=False)}
    assert (await handle.show()).state == "completed" and "disconnected" not in kinds


async def test_a_worker_that_returns_in_time_attaches_and_loses_no_frame(memory):
    handle = await memory.invite()
    async with memory.admit() as child:
        memory.on_frame = cut_off
        await child.send("across the gap")
        await memory.clock.advance(35)
        assert (await handle.show()).state == "disconnected"
        memory.on_frame = None
        await memory.clock.advance(6)
        info = await handle.show()
        assert (info.state, info.epoch, info.unread) == ("running", 2, 1)
