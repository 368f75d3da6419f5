"""Real Chromium, and a way to run it where it cannot call home."""

import shutil
import subprocess
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def obstacle():
    """Why Chromium cannot be run here with no network but loopback, if it cannot."""
    for name, path in {
        "chromium": CHROMIUM,
        "unshare": shutil.which("unshare"),
        "ip": shutil.which("ip"),
    }.items():
        if not path:
            return f"{name} is not installed"
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        return "this user may not make a network namespace"
    return None


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        try:
            yield browser
        finally:
            await browser.close()
