"""Steer and stop, from the parent's call to the worker's hands, directly and through a relay.

The floor is two requests from httpx to a bare uvicorn app in another process, and one synced write.
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

import click
import httpx

from bench import rig
from tests.relay.harness import TOKEN, RelayProcess

PAUSE = 0.01  # between steers, so that each finds the worker's heartbeat held, as a person's would
LIMITS = "[limits]\nmessage_rate = 1000\nframe_rate = 10000\n"

WORKER = """
import asyncio, sys, time
from worker_sdk import admit

async def main():
    invitation, proof, trust = sys.stdin.read().split()
    async with admit(invitation, proof=proof, trust=trust) as child:
        print(0, flush=True)
        while instruction := await child.next_instruction("steer"):
            print(time.monotonic(), flush=True)
            instruction.applied()

asyncio.run(main())
"""

BARE = """
import sys, uvicorn

async def app(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"ok"})

uvicorn.run(app, fd=int(sys.argv[1]), lifespan="off", log_level="error")
"""


async def floor(count):
    with rig.machine() as laptop, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        laptop.start(sys.executable, "-c", BARE, listener.fileno(), pass_fds=[listener.fileno()])
        url, times = f"http://127.0.0.1:{listener.getsockname()[1]}", []
        async with httpx.AsyncClient(trust_env=False) as client:
            with (laptop.home / "log").open("wb", buffering=0) as log:
                for _ in range(count):
                    await asyncio.sleep(PAUSE)
                    began = time.monotonic()
                    await client.post(url, content=b"x" * 200)
                    log.write(bytes(4096))
                    os.fdatasync(log.fileno())
                    await client.post(url, content=b"x" * 200)
                    times.append(time.monotonic() - began)
    return median(times) * 1000


async def start_worker(laptop, parent):
    invited = await parent.invite_by_proof("Listen")
    worker = laptop.start(
        sys.executable, "-c", WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    with worker.stdin:
        worker.stdin.write(f"{invited.invitation} {invited.proof} {invited.service_key}")
    worker.stdout.readline()
    return worker, await parent.child(invited.name)


async def measure(count, relayed):
    with ExitStack() as stack:
        laptop = stack.enter_context(rig.machine(LIMITS))
        if relayed:
            relay = stack.enter_context(RelayProcess(laptop.work))
            laptop.configure(f'relay = "{relay.url}"\n{LIMITS}')
            laptop.env["REMOTE_CHILD_RELAY_TOKEN"] = TOKEN
        async with laptop.parent() as parent:
            steers, stops = [], []
            for _ in range(5):
                worker, child = await start_worker(laptop, parent)
                for _ in range(count // 5):
                    await asyncio.sleep(PAUSE)
                    began = time.monotonic()
                    await child.steer("Keep the public API")
                    steers.append(float(worker.stdout.readline()) - began)
                began = time.monotonic()
                await child.stop()
                assert (await child.wait()).state == "cancelled"
                stops.append(time.monotonic() - began)
    return median(steers) * 1000, median(stops) * 1000


@click.command(help=__doc__)
@click.option("--count", default=300)
@click.option("--json", "as_json", is_flag=True)
def main(count, as_json):
    least = asyncio.run(floor(count))
    steer, stop = asyncio.run(measure(count, relayed=False))
    relayed_steer, relayed_stop = asyncio.run(measure(count, relayed=True))
    figures = {
        "floor_ms": least,
        "steer_ms": steer,
        "steer_to_floor": steer / least,
        "relayed_steer_ms": relayed_steer,
        "relayed_steer_to_floor": relayed_steer / least,
        "stop_until_cancelled_ms": stop,
        "relayed_stop_until_cancelled_ms": relayed_stop,
    }
    rig.show(figures, as_json)


if __name__ == "__main__":
    main()
