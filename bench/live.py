"""Many live children on one node, each holding a heartbeat on its own connection."""

import asyncio
import resource
import time

import click
import psutil
import uvloop

from bench import admissions, load, rig
from remote_child.protocol.frames import Heartbeat
from remote_child.protocol.limits import Limits

WAVE = 500


async def connect(worker):
    address = worker.invitation.address
    connection = await load.Connection.to(address)

    async def post(request):
        return (await connection.send(load.post(address, request)))[1]

    worker.post = post
    assert (await worker.start()).standing == "live"


async def stay_alive(worker):
    while True:
        reply = await worker.send(Heartbeat(worker.stamp))
        assert reply.standing == "live", reply


async def measure(count, seconds):
    with rig.machine() as laptop:
        laptop.run("status")
        await admissions.admit(await admissions.invited_workers(laptop, 1, "first"), 1)
        service, before = psutil.Process(laptop.service_pid), rig.memory(laptop.service_pid)
        workers = await admissions.invited_workers(laptop, count)
        async with asyncio.TaskGroup() as group:
            beating = []
            for first in range(0, count, WAVE):
                wave = workers[first : first + WAVE]
                await admissions.admit(wave, admissions.CLIENTS)
                await asyncio.gather(*map(connect, wave))
                beating += [group.create_task(stay_alive(worker)) for worker in wave]
            began, most = time.monotonic(), 0
            service.cpu_percent()
            while time.monotonic() - began < seconds:
                await asyncio.sleep(1)
                most = max(most, rig.memory(service.pid))
            cpu, missed = service.cpu_percent(), 0
            for first in range(0, count, Limits().live_children):
                async with laptop.parent(f"bench-{first}") as parent:
                    missed += sum(
                        [
                            event.kind in ("disconnected", "ended")
                            async for event in parent.events(follow=False)
                        ]
                    )
            for task in beating:
                task.cancel()
    return {
        "children": count,
        "seconds": seconds,
        "falsely_disconnected": missed,
        "kib_each": (most - before) * 1024 / count,
        "cpu_percent_of_one_core": cpu,
    }


@click.command(help=__doc__)
@click.option("--children", default=10_000)
@click.option("--seconds", default=300)
@click.option("--json", "as_json", is_flag=True)
def main(children, seconds, as_json):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (children + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    rig.show(uvloop.run(measure(children, seconds)), as_json)


if __name__ == "__main__":
    main()
