"""An item is held under a fenced claim, and is never lost to a consumer that fails."""

import asyncio

from remote_child.protocol.errors import Code
from remote_child.protocol.frames import Message
from tests.conformance.world import raises


async def with_outcome(world):
    await (await world.running()).report(summary="Done")
    return world.parent.inbox


async def test_an_item_whose_consumer_crashed_returns_once_and_the_old_claim_is_fenced(world):
    inbox = await with_outcome(world)
    first = await inbox.claim(hold=10)
    await world.restart()
    assert await inbox.claim() is None
    await world.clock.advance(11)

    second, nothing = await inbox.claim(), await inbox.claim()
    assert (second.id, second.deliveries, nothing) == (first.id, 2, None)
    for stale in inbox.acknowledge, inbox.renew, inbox.release:
        with raises(Code.CLAIM_LOST):
            await stale(first)
    for _ in range(2):
        assert (await inbox.acknowledge(second)).status == "done"
    assert await inbox.items() == []


async def test_renewing_keeps_a_claim(world):
    inbox = await with_outcome(world)
    item = await inbox.claim(hold=10)
    for _ in range(3):
        await world.clock.advance(9)
        await inbox.renew(item, 10)
    assert (await inbox.acknowledge(item)).deliveries == 1


async def test_a_poison_item_backs_off_is_dead_lettered_and_can_be_retried_under_its_id(world):
    inbox = await with_outcome(world)
    for pause in 1, 2, 4, 8, 16:
        item = await inbox.claim()
        await inbox.release(item)
        await world.clock.advance(pause - 0.5)
        assert await inbox.claim() is None
        await world.clock.advance(0.5)
    assert await inbox.claim() is None
    assert [each.status for each in await inbox.items()] == ["dead"]

    await inbox.retry(item.id)
    assert (await inbox.claim()).id == item.id
    assert len(await world.audit(None, "dead_letter", "redelivered")) == 2


async def test_consumers_take_different_items_and_the_oldest_first(world):
    worker = await world.running()
    for text in "First", "Second":
        await worker.send(Message(text))
        await world.elapse(1)
    assert (await world.parent.inbox.claim()).text == "First"
    claimed = await asyncio.gather(*(world.parent.inbox.claim() for _ in range(5)))
    assert [item.text for item in claimed if item] == ["Second"]


async def test_an_item_whose_last_claim_lapses_is_audited_once_as_a_dead_letter(world):
    await world.restart(deliveries=1)
    inbox = await with_outcome(world)
    item = await inbox.claim(hold=1)
    await world.clock.advance(2)
    assert [await inbox.claim(), await inbox.claim()] == [None, None]
    assert [(row.by, row.data) for row in await world.audit(None, "dead_letter")] == [
        ("service", {"item": item.id})
    ]
