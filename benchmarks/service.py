"""Whole-product checks on one bundle: python -m benchmarks.service server|profiler BUNDLE..."""

import http.client
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import edgekit
from edgekit.edge_runtime import profiler
from edgekit.formats.bundle import BUNDLE

CLIENTS, SECONDS = 32, 60


def server(bundle: Path) -> bool:
    """Loopback clients, each checking every answer against the model in this process."""
    model = edgekit.load(bundle)
    samples = list(profiler.as_inputs(profiler.sample_rows(BUNDLE.open(bundle)), model.schema).astype(float))
    cases = [(json.dumps({"inputs": x.tolist()}), model(x).tolist()) for x in samples]
    command = [sys.executable, "-m", "edgekit", "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(CLIENTS) as pool:
        port, deadline = int(re.search(r":(\d+)/", process.stderr.readline())[1]), time.monotonic() + SECONDS

        def client(at: int) -> list[bool]:
            connection, right = http.client.HTTPConnection("127.0.0.1", port, timeout=30), []
            while time.monotonic() < deadline:
                body, expected = cases[(at * 7 + len(right)) % len(cases)]
                connection.request("POST", "/predict", body)
                right.append(json.load(connection.getresponse()).get("outputs") == expected)
            return right

        try:
            running, memory = pool.map(client, range(CLIENTS)), []
            for _ in range(6):
                time.sleep(SECONDS / 6.1)
                memory.append(
                    int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024
                )
            right = [answer for answers in running for answer in answers]
        finally:
            process.kill()
    print(f"{len(right) / SECONDS:,.0f} requests a second, {right.count(False)} wrong or failed; MB in use: {memory}")
    return all(right) and memory[-1] <= 1.05 * memory[0]


def agreement(bundle: Path) -> bool:
    """The profiler's p50 against a plain loop."""
    model, p50 = edgekit.load(bundle), profiler.profile([bundle])[0]["p50_us"]
    samples, passes = list(profiler.as_inputs(profiler.sample_rows(BUNDLE.open(bundle)), model.schema)), []
    for _ in range(100):
        start = time.perf_counter()
        for x in samples:
            model(x)
        passes.append(1e6 * (time.perf_counter() - start) / len(samples))
    loop = statistics.median(passes)
    print(f"{bundle.name}: p50 {p50:.2f} us, plain loop {loop:.2f} us, {p50 / loop - 1:+.1%}")
    return abs(p50 / loop - 1) <= 0.15


check = {"server": server, "profiler": agreement}[sys.argv[1]]
results = [check(Path(path)) for path in sys.argv[2:]]
sys.exit(not all(results))
