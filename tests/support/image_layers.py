"""Builds the layers that the slow tests need, so that CI can do that during the quick tests.

Without this, each is built by the first test that needs it, and perhaps by two workers at once.
"""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mgx_bisect.home import Home
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.sandbox.container import Engine
from mgx_bisect.toolchains import computing, images
from support import BASE_IMAGE, MIGRAPHX_IMAGE


def once_made(home, name):
    """By .ci/images, which may still be running."""
    inspect = ["docker", "inspect", name]
    while subprocess.run(inspect, capture_output=True).returncode:
        time.sleep(5)
    return Engine(home).image(name, Context())


def for_debians_rocm(home):
    images.debian_rocm_image(home, BASE_IMAGE, True, True, Context())
    light = images.debian_rocm_image(home, BASE_IMAGE, False, False, Context())
    computing.with_libraries(home, light, Context())


def for_the_rest(home):
    with_headers = images.with_headers(once_made(home, MIGRAPHX_IMAGE), Context())
    computing.with_libraries(home, with_headers, Context())
    images.host_image(home, BASE_IMAGE, True, Context())
    images.with_tools(once_made(home, BASE_IMAGE), Context())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        once_made(home := Home.at(Path(folder)), BASE_IMAGE)
        for done in [pool.submit(each, home) for each in (for_debians_rocm, for_the_rest)]:
            done.result()
