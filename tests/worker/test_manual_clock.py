import asyncio
import hashlib
import threading

import pytest

from admission.testing.clock import ManualClock


async def test_timers_fire_in_order_and_see_their_own_time():
    clock, woke = ManualClock(), []

    async def sleep(seconds):
        await clock.sleep(seconds)
        woke.append(clock.steady())

    tasks = [asyncio.create_task(sleep(seconds)) for seconds in (30, 10, 20, 31)]
    await clock.advance(30)
    assert woke == [10, 20, 30]
    tasks[-1].cancel()


async def test_work_on_other_threads_finishes_between_timers():
    clock, ticks, started = ManualClock(), [], threading.Event()

    async def tick():
        started.set()
        for _ in range(20):
            await clock.sleep(5)
            await asyncio.to_thread(hashlib.sha256, bytes(1 << 20))
            ticks.append(clock.steady())

    thread = threading.Thread(target=asyncio.run, args=(tick(),), daemon=True)
    thread.start()
    started.wait()
    await clock.advance(100)
    assert ticks == list(range(5, 105, 5))
    thread.join()


async def test_a_step_moves_wall_time_and_fires_nothing():
    clock = ManualClock(now=1000)

    async def wait():
        async with clock.timeout(60):
            await asyncio.Event().wait()

    waiting = asyncio.create_task(wait())
    clock.step(3600)
    await clock.advance(59)
    assert (clock.now(), clock.steady(), waiting.done()) == (4659, 59, False)
    await clock.advance(1)
    with pytest.raises(TimeoutError):
        await waiting
