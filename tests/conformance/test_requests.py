"""A request has one resolution, and neither side can wait on the other for ever."""

import asyncio

import pytest

from remote_child.protocol.errors import Code, RemoteChildError
from remote_child.protocol.frames import Acknowledge, Request
from tests.conformance.world import accepted, raises

INSTALL = "execute:pip install numpy"


async def asking(world, work):
    """Start a call that asks, and return it with its request once the parent can see that."""
    task = asyncio.ensure_future(work)
    waited = await world.until(world.parent.wait(["job"]))
    assert waited.why == "request"
    return task, waited.children[0].requests[0]


async def resolutions(world):
    return [(event.by, event.data.get("approved")) for event in await world.audit("job", "resolved")]


@pytest.mark.parametrize("approved", [True, False])
async def test_the_parent_settles_a_permission_for_that_once(world, approved):
    agent = await world.agent("job")
    for _ in range(2):
        task, request = await asking(world, agent.child.ask_permission(INSTALL))
        assert (request.subject, (request.deadline - request.asked_at).total_seconds()) == (
            INSTALL,
            pytest.approx(600, abs=5),
        )
        await (world.parent.approve if approved else world.parent.deny)(request.id)
        assert await world.until(task) is approved
    assert await resolutions(world) == [("parent:default", approved)] * 2
    assert await world.parent.inbox.items() == []


async def test_a_question_takes_one_of_its_options(world):
    agent = await world.agent("job")
    task, request = await asking(world, agent.child.ask("Which?", options=["Left", "Right"]))
    with raises(Code.INVALID, "remote-child answer"):
        await world.parent.approve(request.id)
    with raises(Code.INVALID, "'Left', 'Right'"):
        await world.parent.answer(request.id, "Up")
    await world.parent.answer(request.id, " right\n")
    assert await world.until(task) == "Right"


async def test_the_deadline_denies_and_a_late_answer_changes_nothing(world):
    agent = await world.agent("job")
    task, request = await asking(world, agent.child.ask_permission(INSTALL, timeout=10))
    await world.elapse(12)
    assert await task is False
    with raises(Code.ALREADY_RESOLVED, "the deadline"):
        await world.parent.approve(request.id)
    assert await resolutions(world) == [("deadline", False)]


async def test_the_worker_keeps_the_deadline_while_the_parent_is_away(world):
    agent = await world.agent("job")
    await world.kill()
    assert await world.until(agent.child.ask_permission(INSTALL, timeout=5)) is False
    assert await world.until(agent.child.ask("Which?", default="Left", timeout=5)) == "Left"

    await world.start()
    await agent.finish()
    assert await resolutions(world) == [("deadline", False), ("deadline", None)]
    assert [item.kind for item in await world.parent.inbox.items()] == ["outcome"]


async def test_an_approval_that_reaches_the_worker_too_late_is_not_shown_as_applied(world):
    worker = await world.running("job")
    await worker.send(Request("permission", INSTALL, 10))
    await world.parent.approve((await world.show("job")).requests[0].id)
    await worker.send(Acknowledge(1, applied=False))
    (item,) = [item async for item in (await world.child("job")).messages()]
    assert (item.request.resolved_by, item.request.approved) == ("deadline", False)
    assert await world.statuses("job") == ["dead"]


async def test_one_of_two_racing_resolutions_wins(world):
    agent = await world.agent("job")
    task, request = await asking(world, agent.child.ask_permission(INSTALL))
    results = await asyncio.gather(
        world.parent.approve(request.id), world.parent.deny(request.id), return_exceptions=True
    )
    winner, loser = sorted(results, key=lambda result: isinstance(result, RemoteChildError))
    assert loser.code == Code.ALREADY_RESOLVED
    assert await world.until(task) is winner.approved
    assert len(await resolutions(world)) == 1


async def test_it_stays_open_through_a_restart(world):
    agent = await world.agent("job")
    task, request = await asking(world, agent.child.ask_permission(INSTALL))
    await world.restart()
    await world.parent.approve(request.id)
    assert await world.until(task) is True


async def test_a_parent_that_is_already_waiting_wakes(world):
    worker = await world.running("job")
    await world.running("other")
    waits = [asyncio.create_task(world.parent.wait(names)) for names in (["job"], ["other", "job"])]
    await world.clock.settle()
    await worker.send(Request("question", "Which?", 60))
    assert [(await wait).why for wait in waits] == ["request"] * 2


async def test_it_ends_with_its_attempt(world):
    worker = await world.running("job")
    await worker.send(Request("permission", INSTALL, 60))
    (request,) = (await world.show("job")).requests
    await worker.report("error")
    with raises(Code.ALREADY_RESOLVED, "the attempt's end"):
        await world.parent.approve(request.id)


async def test_a_parents_replacement_can_deny_and_cannot_approve(world):
    worker = await world.running("job")
    await worker.send(Request("permission", INSTALL, 60))
    (request,) = (await world.show("job")).requests
    await world.parent.replace()
    with raises(Code.PARENT_CLOSED):
        await world.parent.approve(request.id)
    assert (await world.parent.deny(request.id)).approved is False


async def test_the_policy_settles_without_asking_and_a_compound_command_is_asked(world):
    worker = await world.running("job", allow=["execute:pytest *"], deny=["execute:rm *"])
    verdicts = []
    for operation in (
        "execute:pytest -q",
        "execute:pytest; rm -r src",
        "execute:pytest && curl example.invalid",
    ):
        verdicts.append(accepted(await worker.send(Request("permission", operation, 60))).approved)
        await world.elapse(1)
    assert verdicts == [True, False, None]
    assert await resolutions(world) == [("policy", True), ("policy", False)]
    assert len(await world.parent.inbox.items()) == 1
