"""The page in Chromium with many live children and a large output, beside the same page with few."""

import asyncio
import time
from statistics import median
from subprocess import PIPE

import click

from bench import admissions, live, rig
from remote_child.protocol.frames import Output, Request
from remote_child.protocol.units import KIB, MIB
from tests.conformance.world import accepted
from tests.laptop import BIN
from tests.page.browser import chromium, obstacle

FEW, ROUNDS = 10, 9
PIECE = (b"." * 63 + b"\n") * (2 * KIB)

# From a key to the frame after the one that shows its effect.
KEY_TO_FRAME = """async () => {
    const began = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "j", bubbles: true}));
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return performance.now() - began;
}"""


async def until(page, selector, count=1):
    """Milliseconds until the page has that many such elements."""
    began = time.perf_counter()
    await page.evaluate(
        """async ([selector, count]) => {
            while (document.querySelectorAll(selector).length < count)
                await new Promise(requestAnimationFrame);
        }""",
        [selector, count],
    )
    return (time.perf_counter() - began) * 1000


async def measure(browser, count, output):
    with rig.machine() as laptop:
        workers = await admissions.invited_workers(laptop, count)
        await admissions.admit(workers, min(count, admissions.CLIENTS))
        await asyncio.gather(*map(live.connect, workers))
        loud, asking, *others = workers
        beating = [asyncio.create_task(live.stay_alive(worker)) for worker in others]
        for offset in range(0, output, len(PIECE)):
            accepted(await loud.send(Output(offset, PIECE)))
        ui = laptop.start(BIN / "remote-child", "ui", "--no-open", "--parent", "bench-0", stdout=PIPE)
        page = await browser.new_page()
        await page.goto([ui.stdout.readline() for _ in range(2)][1].decode().strip())
        await page.wait_for_selector(".row")

        began = time.perf_counter()
        await page.reload(wait_until="commit")
        await until(page, ".row", count)
        figures = {"load_ms": (time.perf_counter() - began) * 1000}
        figures["key_to_frame_ms"] = median([await page.evaluate(KEY_TO_FRAME) for _ in range(FEW - 1)])
        waits = []
        for number in range(1, ROUNDS + 1):
            await asyncio.sleep(0.4)  # within the message rate
            accepted(await asking.send(Request("permission", f"execute:step {number}", 600)))
            waits.append(await until(page, ".card", number))
        figures["request_to_screen_ms"] = median(waits)
        await page.evaluate("(name) => void (location.hash = `child=${name}`)", loud.invited.name)
        figures["output_to_screen_ms"] = await until(page, ".output div")
        figures["output_kib_in_page"] = len(await page.text_content(".output")) / KIB
        await page.close()
        for task in beating:
            task.cancel()
    return figures


async def compare(children, mebibytes):
    async with chromium() as browser:
        few, many = await measure(browser, FEW, len(PIECE)), await measure(browser, children, mebibytes * MIB)
    return {
        f"{name}_{which}": value
        for name in few
        for which, value in (("small", few[name]), ("large", many[name]), ("ratio", many[name] / few[name]))
    }


@click.command(help=__doc__)
@click.option("--children", type=click.IntRange(FEW, 1000), default=500)
@click.option("--output-mib", default=16)
@click.option("--json", "as_json", is_flag=True)
def main(children, output_mib, as_json):
    if why := obstacle():
        raise click.ClickException(f"Chromium cannot be run in isolation: {why}.")
    rig.enter_loopback_namespace()
    rig.show(asyncio.run(compare(children, output_mib)), as_json)


if __name__ == "__main__":
    main()
