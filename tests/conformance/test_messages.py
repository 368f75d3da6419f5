"""Messages and commands arrive once and in order, each with a receipt, and limits push back."""

import asyncio

from remote_child.protocol.errors import Code
from remote_child.protocol.frames import Acknowledge, Message, Request
from tests.conformance.world import Agent, accepted, raises, refused


async def test_both_ways_survive_lost_replies_and_a_reconnect(world):
    agent, heard = await world.agent("job"), []
    child, texts = await world.child("job"), [f"Number {number}" for number in range(6)]
    for text in texts:
        if text == texts[2]:
            agent.lose_replies()
        await world.until(agent.child.send(text))
        await child.steer(text)
        await world.elapse(1)
        if text == texts[3]:
            await world.reaches("job", state="disconnected")
            agent.mend()
    await world.eventually(lambda: heard.extend(agent.child.steering()) or len(heard) >= len(texts))
    await world.reaches("job", state="running")
    await agent.finish()

    assert heard == [item.text async for item in child.messages() if item.kind == "message"] == texts
    assert await world.statuses("job") == ["applied"] * len(texts)
    assert (await child.show()).epoch == 2


async def test_a_receipt_goes_from_queued_to_delivered_to_applied(world):
    worker = await world.running("job")
    receipt = await (await world.child("job")).steer("Go left")
    for _ in range(2):  # it is sent again until the worker says that it has it
        assert [command.text for command in accepted(await worker.poll()).commands] == ["Go left"]
    assert await world.statuses("job") == [receipt.status] == ["queued"]
    assert accepted(await worker.poll(received=1)).commands == ()
    assert await world.statuses("job") == ["delivered"]
    await worker.send(Acknowledge(1))
    assert await world.statuses("job") == ["applied"]
    refused(await worker.send(Acknowledge(2)), Code.INVALID)


async def test_a_held_heartbeat_is_answered_as_soon_as_a_command_commits(world):
    worker = await world.running("job")
    held = await world.held_heartbeat(worker)
    await (await world.child("job")).steer("Go left")
    assert [command.text for command in accepted(await held).commands] == ["Go left"]


async def test_a_steer_enters_the_turn_and_a_follow_up_waits_for_its_end(world):
    agent, child = await world.agent("job"), await world.child("job")
    await child.follow_up("Then write the docs")
    await child.steer("Keep the public API")
    assert await world.eventually(agent.child.steering) == ["Keep the public API"]
    assert (await world.until(child.receipt(2, timeout=None))).status == "applied"
    assert await world.statuses("job") == ["delivered", "applied"]

    assert agent.child.follow_ups() == ["Then write the docs"]
    await world.elapse(20)
    assert agent.child.steering() == agent.child.follow_ups() == []


async def test_a_command_whose_acknowledgement_is_lost_acts_once(world):
    agent = await world.agent("job")
    await (await world.child("job")).steer("Go left")
    instruction = await world.until(agent.child.next_instruction())
    agent.cut()
    instruction.applied()
    await world.elapse(10)
    assert "applied" not in await world.statuses("job")
    agent.mend()
    await world.elapse(20)
    assert (agent.child.steering(), await world.statuses("job")) == ([], ["applied"])


async def test_an_unread_command_dies_with_its_attempt(world):
    agent, child = await world.agent("job"), await world.child("job")
    await child.steer("Never read")
    await agent.finish()
    assert [(each.status, each.note) for each in await child.receipts()] == [
        ("dead", "the attempt ended first")
    ]
    with raises(Code.WRONG_STATE, "remote-child retry job"):
        await child.steer("Too late")

    successor = await world.retry("job")
    await successor.admit()
    await successor.start()
    assert accepted(await successor.poll()).commands == ()
    refused(await successor.send(Acknowledge(1)), Code.INVALID)


async def test_an_unread_command_dies_at_its_deadline(world):
    worker, child = await world.running("job"), await world.child("job")
    await child.steer("Soon or never", deadline=5)
    await world.elapse(5)
    assert [(each.status, each.note) for each in await child.receipts()] == [("dead", "its deadline passed")]
    assert accepted(await worker.poll()).commands == ()


async def test_what_is_sent_before_admission_waits_for_it(world):
    invited = await world.invite("job")
    await (await world.child("job")).steer("Start with the tests")
    agent = Agent(world, invited)
    await world.until(agent.opened())
    assert await world.eventually(agent.child.steering) == ["Start with the tests"]


async def test_a_parents_call_repeated_under_its_key_acts_once(world):
    await world.running("job")
    child = await world.child("job")
    first = await child.steer("Go left", key="k")
    await world.restart()
    assert [await child.steer("Go left", key="k")] == [first] == await child.receipts()
    with raises(Code.INVALID, "another call"):
        await child.steer("Go right", key="k")


async def test_size_is_counted_in_characters_both_ways(world):
    worker, child = await world.running("job"), await world.child("job")
    longest = "\N{SNAKE}" * 16_384
    accepted(await worker.send(Message(longest)))
    refused(await worker.send(Message(longest + "!")), Code.TOO_LARGE)
    await child.steer(longest)
    with raises(Code.TOO_LARGE, "16,384"):
        await child.steer(longest + "!")
    assert [item.text for item in await world.parent.inbox.items()] == [longest]
    assert [command.text for command in accepted(await worker.poll()).commands] == [longest]


async def test_the_fourth_in_a_second_is_told_to_wait_both_ways(world):
    worker, child = await world.running("job"), await world.child("job")
    worker.post = world.post  # a frame that is doubled on its way may take two turns
    for _ in range(3):
        accepted(await worker.send(Message("Hello")))
        await child.steer("Hello")
    assert refused(await worker.send(Message("Hello")), Code.RATE_LIMITED).retry
    with raises(Code.RATE_LIMITED):
        await child.steer("Hello")
    await world.elapse(1)
    accepted(await worker.send(Message("Hello")))
    await child.steer("Hello")


async def test_a_full_inbox_pushes_back_drops_nothing_and_still_takes_the_outcome(world):
    await world.restart(message_rate=1000)
    worker = await world.running("job")
    assert [accepted(await worker.send(Message(str(n)))).inbox_room for n in range(20)] == [
        *range(19, -1, -1)
    ]
    refused(await worker.send(Message("One too many")), Code.INBOX_FULL)
    await world.parent.inbox.acknowledge((await world.parent.inbox.items())[0])
    accepted(await worker.send(Message("20")))
    accepted(await worker.report(summary="Done"))
    assert [item.text for item in await world.parent.inbox.items()] == [*map(str, range(1, 21)), "Done"]


async def test_a_full_queue_of_commands_pushes_back_and_stop_overtakes_it(world):
    await world.restart(message_rate=1000)
    worker, child = await world.running("job"), await world.child("job")
    for _ in range(20):
        await child.steer("x" * 16_384)
    with raises(Code.INBOX_FULL):
        await child.steer("One too many")
    await child.stop()
    reply = await worker.poll()
    assert len(reply.body.commands) < 20 and reply.standing == "stopping"


async def test_what_the_report_overtook_still_arrives_and_opens_no_request(world):
    worker = await world.running("job")
    await worker.report("cancelled", streams={"control": 1, "messages": 2})
    accepted(await worker.send(Message("Half of it is done")))
    accepted(await worker.send(Request("question", "Which?", 600)))
    await world.elapse(1)
    refused(await worker.send(Message("An afterthought")), Code.FENCED)
    assert [item.text for item in await world.parent.inbox.items()] == ["", "Half of it is done"]
    info = await world.show("job")
    assert (info.requests, info.attempts[0].missing_frames) == ([], {})


async def test_a_wait_for_a_receipt_returns_when_the_child_asks_but_a_wait_for_a_stop_does_not(world):
    worker, child = await world.running("job"), await world.child("job")
    waiting = asyncio.create_task(child.receipt((await child.steer("Go left")).number, timeout=None))
    await world.clock.settle()
    await worker.send(Request("question", "Which?", 600))
    receipt = await waiting
    assert (receipt.status, receipt.open_request) == ("queued", (await child.show()).requests[0].id)
    await child.stop()
    assert (await world.parent.wait([child], timeout=0)).why == "timeout"
