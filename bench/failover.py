"""Three nodes behind HAProxy: kill each in turn and crash PostgreSQL, under live children.

Some children live through it all. Others come and go, with two workers racing for each invitation. The
parent comes through the balancer too, by TLS with a credential. Heartbeats are 5 s and the grace 10 s,
the shortest allowed, and the database stays down for longer than that.
"""

import asyncio
import random
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

from admission.testing import StandInGitHub
from admission.testing.worker import ScriptedWorker
from bench import admissions, crash, load, rig
from remote_child.protocol import frames
from remote_child.protocol.errors import Code
from remote_child.protocol.replies import Accepted, Admitted, Beat, Refusal
from remote_child.protocol.sealing import Unsealed
from tests.team.cluster import HAPROXY, Cluster
from tests.team.postgres import PostgresServer, programs

GRACE = 10
COMING_AND_GOING = 3


class PatientWorker(ScriptedWorker):
    """It sends a frame again until the service gives a final answer, as the SDK does."""

    def __init__(self, invited, job):
        super().__init__(invited, self._post, job)
        self._idle = []

    async def exchange(self, frame):
        while True:
            with suppress(Unsealed, OSError, TimeoutError):
                reply = await super().exchange(frame)
                if not isinstance(reply.body, Refusal):
                    return reply
                if reply.body.code == Code.EPOCH_STALE:
                    frame = replace(frame, epoch=self.epoch)
                elif not reply.body.retry:
                    return reply
            await asyncio.sleep(random.uniform(0.2, 1))

    def hang_up(self):
        for connection in self._idle:
            connection.transport.close()

    async def _post(self, request):
        address = self.invitation.address
        self._idle = [each for each in self._idle if not each.transport.is_closing()]
        connection = self._idle.pop() if self._idle else await load.Connection.to(address)
        try:
            async with asyncio.timeout(15):
                _, answer = await connection.send(load.post(address, request))
        except BaseException:
            connection.transport.close()
            raise
        self._idle.append(connection)
        return answer


async def listen(worker, life, replies):
    """Heartbeat and acknowledge, until cancelled or fenced."""
    received = 0
    while isinstance(beat := (await worker.send(frames.Heartbeat(worker.stamp, received))).body, Beat):
        if beat.attach:
            await worker.send(frames.Attach(worker.stamp))
        for command in beat.commands:
            received = command.number
            replies.append(await worker.send(frames.Acknowledge(command.number)))
            life.steers.append(command.text)


async def live(life, github, parent, started, over):
    """One child's life. It writes output until `over` says to finish."""
    job = github.job()
    invited = await parent.invite("Work", name=life.name, run_id=job.run.id, **admissions.JOB)
    racers = [PatientWorker(invited, job) for _ in range(2)]
    answers = await asyncio.gather(*(racer.admit() for racer in racers))
    winners = [
        racer for racer, reply in zip(racers, answers, strict=True) if isinstance(reply.body, Admitted)
    ]
    life.admitted, worker = [winner.admitted.identity.child_id for winner in winners], winners[0]
    for racer in racers:
        racer.hang_up()
    replies = [await worker.start()]
    listening = asyncio.create_task(listen(worker, life, replies))
    child = await parent.child(life.name)
    await child.steer(crash.STEERS[0])
    started()
    replies.append(await worker.write(random.randbytes(200)))
    while not over():
        await asyncio.sleep(random.uniform(1, 5))
        replies.append(await worker.write(random.randbytes(200)))
    await child.steer(crash.STEERS[1])
    while len(life.steers) < len(crash.STEERS) and not listening.done():
        await asyncio.sleep(0.1)
    replies.append(await worker.send(frames.Message(life.name)))
    replies.append(await worker.upload("state", worker.output, frames.Checkpoint))
    replies.append(await worker.report())
    listening.cancel()
    worker.hang_up()
    life.output, life.refusals = worker.output, sum(not isinstance(reply.body, Accepted) for reply in replies)


async def havoc(cluster, postgres, rounds, pause):
    for _ in range(rounds):
        for node in cluster.nodes:
            node.kill()
            await asyncio.sleep(pause)
            await asyncio.to_thread(node.serve)
        # A frozen node keeps its connections, and any lock that it holds.
        (frozen := random.choice(cluster.nodes).process).send_signal(signal.SIGSTOP)
        await asyncio.sleep(pause)
        frozen.send_signal(signal.SIGCONT)
        await asyncio.to_thread(postgres.stop)
        await asyncio.sleep(GRACE + 2)
        await asyncio.to_thread(postgres.start)
        await asyncio.sleep(pause)


async def run(cluster, postgres, github, children, rounds, pause):
    lives, names, starting, calm = [], count(), asyncio.Semaphore(8), asyncio.Event()
    async with cluster.remote_parent("team") as parent:

        def begin(started, over):
            lives.append(life := crash.Life(f"life-{next(names)}"))
            return live(life, github, parent, started, over)

        async def come_and_go():
            while not calm.is_set():
                await begin(lambda: None, lambda: True)

        async with asyncio.TaskGroup() as group:
            for number in range(children + 8):  # the last turns only wait for the rest to start
                await starting.acquire()
                if number < children:
                    group.create_task(begin(starting.release, calm.is_set))
            for _ in range(COMING_AND_GOING):
                group.create_task(come_and_go())
            await havoc(cluster, postgres, rounds, pause)
            calm.set()
        events = [event async for event in parent.events(follow=False)]
        endings = [event.state for event in events if event.kind == "ended"]
        return {
            "children_throughout": children,
            "children_in_all": sum(bool(life.admitted) for life in lives),
            "nodes_killed": rounds * len(cluster.nodes),
            "nodes_frozen": rounds,
            "database_crashes": rounds,
            "shown_disconnected": sum(event.kind == "disconnected" for event in events),
            "falsely_ended": sum(state not in ("completed", "revoked") for state in endings),
            **await crash.judge(lives, parent, cluster.nodes[0].work),
        }


@click.command(help=__doc__)
@click.option("--children", default=200)
@click.option("--rounds", default=2)
@click.option("--pause", default=GRACE + 2.0, help="Seconds for which each node stays dead or frozen.")
@click.option("--json", "as_json", is_flag=True)
def main(children, rounds, pause, as_json):
    if not (HAPROXY and programs()):
        sys.exit("This needs haproxy and PostgreSQL's initdb on PATH.")
    config = f'[limits]\nheartbeat = "5s"\ngrace = {GRACE}'
    with (
        TemporaryDirectory() as folder,
        StandInGitHub() as github,
        PostgresServer() as postgres,
        Cluster(Path(folder), github, postgres.url, 3, config, balanced=True) as cluster,
    ):
        figures = asyncio.run(run(cluster, postgres, github, children, rounds, pause))
    rig.show(figures, as_json)
    sys.exit(any(figures[fault] for fault in ("falsely_ended", *crash.FAULTS)))


if __name__ == "__main__":
    main()
