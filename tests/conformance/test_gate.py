"""The gate opens on a timely reply that says live, and on nothing else."""

from remote_child.protocol.errors import Code
from remote_child.protocol.frames import Start
from tests.conformance.world import Agent, accepted, raises, refused


async def test_it_stays_shut_when_the_start_is_repeated_after_a_stop_and_a_retry(world):
    async def losing_the_reply_to_start(request):
        answer = await world.send(request)
        if (await world.show("job")).state == "running":
            old.cut()
        return answer

    old = Agent(world, await world.invite("job"), losing_the_reply_to_start)
    await world.eventually(lambda: old.line is not losing_the_reply_to_start)
    await (await world.child("job")).stop()
    await world.elapse(31)
    new = Agent(world, await world.retry("job"))
    await world.until(new.opened())

    old.mend()
    with raises(Code.FENCED, "Nothing ran"):
        await world.until(old.task)
    assert (old.models_started, new.models_started) == (0, 1)
    info = await world.show("job")
    assert (info.state, info.attempt) == ("running", 2)


async def test_a_recorded_reply_gives_the_standing_now(world):
    worker = await world.invite("job")
    await worker.admit()
    start = worker.frame(Start())
    standings = [(await worker.exchange(start)).standing]
    await (await world.child("job")).stop()
    standings.append((await worker.exchange(start)).standing)
    await world.elapse(31)
    standings.append((await worker.exchange(start)).standing)
    assert standings == ["live", "stopping", "fenced"]


async def test_it_stays_shut_when_a_stop_comes_between_admission_and_start(world):
    async def stopping_once_admitted(request):
        answer = await world.send(request)
        await (await world.child("job")).stop()
        return answer

    agent = Agent(world, await world.invite("job"), stopping_once_admitted)
    with raises(Code.FENCED, "Nothing ran"):
        await world.until(agent.task)
    info = await world.show("job")
    assert (agent.models_started, info.state, info.attempts[0].started_at) == (0, "cancelled", None)


async def test_it_stays_shut_when_a_live_reply_comes_late(world):
    async def hoarding_the_reply_to_start(request):
        answer = await world.send(request)
        if (await world.show("job")).state != "admitted":
            await world.clock.sleep(50)
        return answer

    agent = Agent(world, await world.invite("job"), hoarding_the_reply_to_start)
    await world.elapse(60)
    assert (agent.models_started, (await world.show("job")).state) == (0, "uncertain")


async def test_a_job_that_never_starts_expires_and_can_do_nothing_afterwards(world):
    worker = await world.invite("job")
    accepted(await worker.admit())
    await world.elapse(46)
    for reply in await worker.start(), await worker.report(summary="Done"), await worker.write(b"Hello"):
        assert refused(reply, Code.FENCED) and reply.standing == "fenced"
    info = await world.show("job")
    assert (info.state, info.summary, info.may_run_until) == ("expired", None, None)
