"""A request rises one level at a time, and nobody approves more than they hold."""

import asyncio

import pytest

from remote_child.protocol.errors import Code
from tests.conformance.databases import DATABASES
from tests.conformance.world import raises


async def only_request(parent):
    (item,) = await parent.inbox.items()
    return item.request


@pytest.mark.parametrize("database", DATABASES)
async def test_a_permission_goes_from_the_third_level_to_the_root_and_back_across_restarts(tree):
    lead, mid, leaf = await tree.chain()
    await leaf.ask("execute:make deploy")
    request = await only_request(mid)
    assert await lead.inbox.items() == await tree.parent.inbox.items() == []

    await mid.pass_up(request.id)
    await tree.restart()
    assert (await only_request(lead)).held_by == "lead"
    await lead.pass_up(request.id)
    await tree.restart()

    request = await only_request(tree.parent)
    assert (request.name, request.held_by) == ("lead/mid/leaf", None)
    assert [(hop.name, hop.why) for hop in request.path] == [("lead/mid", "passed"), ("lead", "passed")]
    assert await mid.inbox.items() == await lead.inbox.items() == []
    await tree.parent.approve(request.id)
    await tree.restart()

    assert await leaf.answers() == [(True, "")]
    story = await tree.audit("lead/mid/leaf", "passed_up", "resolved")
    assert [event.by for event in story] == ["child:lead/mid", "child:lead", "parent:default"]
    assert not any(child.requests or child.unread for child in await tree.parent.children())


async def test_a_child_approves_only_what_it_is_itself_allowed(tree):
    lead = await tree.grow(tree.parent, "lead", depth=1, allow=["execute:pytest *", "read:*"])
    leaf = await tree.grow(lead, "leaf", allow=["read:*"])
    await leaf.ask("execute:pytest -q")
    await lead.approve((await only_request(lead)).id)

    await leaf.ask("execute:pytest -q; curl example.com")
    request = await only_request(lead)
    with raises(Code.FORBIDDEN, "pass-up"):
        await lead.approve(request.id)
    await lead.deny(request.id, "No")
    assert await leaf.answers() == [(True, ""), (False, "No")]
    assert (await tree.audit("lead", "refused"))[0].data["call"] == "approve"


async def test_a_deny_at_the_top_settles_a_request_at_the_bottom(tree):
    _, mid, leaf = await tree.chain(allow=["*"], deny=["execute:rm *"])
    assert await leaf.ask("execute:rm -r src") is False
    assert await leaf.ask("execute:ls") is True
    assert await mid.inbox.items() == []


async def test_a_request_that_nobody_looks_at_reaches_the_root_with_time_to_spare(tree):
    nodes = await tree.chain()
    await nodes[-1].ask("execute:ls", seconds=90)
    await tree.keep_alive(64, *nodes)
    request = await only_request(tree.parent)
    assert [hop.why for hop in request.path] == ["unanswered", "unanswered"]
    await tree.parent.approve(request.id)
    assert await nodes[-1].answers() == [(True, "")]


async def test_a_request_rises_even_if_its_holder_cleared_it_away(tree):
    lead = await tree.grow(tree.parent, "lead", depth=1)
    leaf = await tree.grow(lead, "leaf")
    await leaf.ask("Which branch?", "question")
    await lead.inbox.acknowledge(await lead.inbox.claim())
    await tree.keep_alive(64, lead, leaf)
    request = await only_request(tree.parent)
    assert (await tree.parent.child("lead/leaf")).info.unread == 1

    await lead.answer(request.id, "main")  # it was only slow
    with raises(Code.ALREADY_RESOLVED):
        await tree.parent.answer(request.id, "next")
    assert await leaf.answers() == [(None, "main")]


async def test_a_wait_returns_for_whoever_holds_the_request(tree):
    lead, mid, leaf = await tree.chain()
    at_the_top = asyncio.create_task(tree.parent.wait(["lead"]))
    await leaf.ask("execute:ls")
    for holder, below in (mid, "leaf"), (lead, "mid"):
        await tree.clock.settle()
        assert not at_the_top.done()
        (request,) = (await holder.wait([below], timeout=0)).children[0].requests
        await holder.pass_up(request.id)
        await holder.pass_up(request.id)  # it is no longer theirs to move
        assert (await holder.wait([below], timeout=0)).why == "timeout"
    assert (await at_the_top).children[0].requests[0].name == "lead/mid/leaf"


async def test_the_root_may_settle_a_request_that_has_not_reached_it_and_no_other_may(tree):
    lead, _, leaf = await tree.chain(allow=["read:*"])
    await leaf.ask("execute:ls")
    (request,) = (await tree.parent.child("lead/mid/leaf")).info.requests
    with raises(Code.NOT_FOUND):
        await lead.deny(request.id)
    await tree.parent.approve(request.id)
    assert await leaf.answers() == [(True, "")]


async def test_deleting_the_asker_clears_its_request_from_those_that_passed_it_up(tree):
    _, mid, leaf = await tree.chain()
    await leaf.ask("execute:ls")
    await mid.pass_up((await only_request(mid)).id)
    await mid.delete("leaf")
    assert [child.requests for child in await tree.parent.children()] == [[], []]
