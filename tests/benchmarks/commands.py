"""How long commands take, by the clock on the wall."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.client import Client
from tests.benchmarks.processes import CRANK, PATIENCE, gateway
from tests.benchmarks.report import Figure, growth, require
from tests.benchmarks.workspaces import shop, workspace


def timed(*arguments):
    """Run `crank`, and return the seconds that it took and what it printed."""
    began = time.perf_counter()
    done = subprocess.run([CRANK, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    seconds = time.perf_counter() - began
    require(done.returncode == 0, f"crank {arguments[0]} failed: {done.stderr[-2000:]}")
    return seconds, done.stdout


def small_commands(source, rounds):
    item = source.get("/items/7")
    with workspace(source, shop(10)) as folder:
        here = ("--workspace", folder)
        # Each command's arguments, its target, and a check of its output.
        commands = [
            (("--help",), 0.2, lambda output: "serve" in output),
            (
                ("call", "get_item", "--args", '{"id": 7}', *here),
                1.2,
                lambda output: json.loads(output) == {"result": item},
            ),
            (("check", "--json", *here), None, lambda output: json.loads(output)["ok"]),
            (("tools", *here), None, lambda output: "update_9(" in output),
        ]
        for arguments, target, is_right in commands:
            timed(*arguments)  # Python compiles its modules once
            runs = [timed(*arguments) for _ in range(rounds)]
            require(all(is_right(output) for _, output in runs), f"{arguments[0]} printed {runs}")
            yield Figure(f"crank {arguments[0]}", [seconds for seconds, _ in runs], "s", target)


def time_to_serve(folder, count):
    """Return the seconds from starting the gateway until a client has its whole tool list."""
    began = time.perf_counter()
    with gateway(folder) as server, Client(server) as client:
        names = {tool["name"] for tool in client.tools()}
        seconds = time.perf_counter() - began
        require({"get_item", f"update_{count - 1}"} < names, "a tool is missing from the list")
        require(len(names) >= count, f"only {len(names)} tools are listed")
    return seconds


def large_workspaces(source, rounds):
    times = {1000: [], 10_000: []}
    for _ in range(rounds):
        for count, seconds in times.items():
            with workspace(source, shop(count)) as folder:  # new, so that nothing is cached
                seconds.append(time_to_serve(folder, count))
    yield Figure("1,000 operations: start, and list every tool", times[1000], "s", target=3)
    yield Figure("10,000 operations: start, and list every tool", times[10_000], "s")
    tenths = [seconds / 10 for seconds in times[10_000]]
    yield growth("ten times the operations: time per operation", times[1000], tenths)


def largest_import(source, rounds):
    if "CRANK_SHARED" not in os.environ:
        print("Skipped: CRANK_SHARED does not name a folder of public test files.")
        return
    corpus = Path(os.environ["CRANK_SHARED"], "corpus")
    entries = json.loads((corpus / "manifest.json").read_text())
    entry = max(entries, key=lambda each: (corpus / each["entry"]).stat().st_size)
    file, times = corpus / entry["entry"], []
    options = ("--name", "api", "--url", f"http://{source.address}", "--json")
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(prefix="crank-bench-") as folder:
            seconds, output = timed("import", entry["kind"], file, *options, "--workspace", folder)
        imported = len(json.loads(output)["imported"])
        require(imported == entry["operations"], f"only {imported} operations were imported")
        times.append(seconds)
    name = f"import {entry['name']}, {file.stat().st_size / 1e6:.1f} MB, {imported} operations"
    yield Figure(name, times, "s", target=10)
