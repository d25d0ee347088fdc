"""Sessions on slow streams: how soon a poll is answered, and what many of them cost."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from tests.benchmarks.client import Client
from tests.benchmarks.report import Figure, growth, require
from tests.benchmarks.workspaces import serving

STAMPS = 300
STAMP_INTERVAL_MS = 20
EVENT_BYTES = 240  # an item in a buffer: the event, with its type and id
STARTERS = 10
CHECKED_SESSIONS = 100
# Sessions: for how many seconds they are watched. Each writes its journal at least once in that.
CROWDS = {1000: 10, 2000: 10, 10_000: 30}


def following(path):
    operation = {"description": "Follow sales.", "upstream": "rest", "request": {"path": path}}
    return {"feed": operation | {"execution": {"mode": "session"}}}


def poll_delays(server, count):
    """Return the milliseconds from the sending of each event until a client has parsed it."""
    delays = []
    with Client(server) as client:
        session = client.call("feed_start")["session_id"]
        while len(delays) < count:
            items = client.call("feed_poll", session_id=session)["items"]
            now = time.monotonic()
            require(items, "a poll came back empty")
            for item in items:
                require(item["data"]["number"] == len(delays), "an event was lost or doubled")
                delays.append((now - item["data"]["sent"]) * 1000)
        client.call("feed_stop", session_id=session)
    return delays


def waiting_polls(source, rounds):
    with serving(source, following(f"/stamps?every={STAMP_INTERVAL_MS}")) as server:
        poll_delays(server, 10)
        runs = [poll_delays(server, STAMPS) for _ in range(rounds)]
    yield Figure("event to a waiting poll's answer: median", list(map(median, runs)), "ms")
    slowest = [quantiles(delays, n=100, method="inclusive")[-1] for delays in runs]
    yield Figure("event to a waiting poll's answer: p99", slowest, "ms", target=20, aim=5)


def start_sessions(server, count):
    """Return each session's id, and when it was started."""

    def start_share(_):
        with Client(server) as client:
            return [
                (client.call("feed_start")["session_id"], time.monotonic())
                for _ in range(count // STARTERS)
            ]

    with ThreadPoolExecutor(STARTERS) as pool:
        return [each for share in pool.map(start_share, range(STARTERS)) for each in share]


def hold_sessions(source, count, seconds):
    """Return the cores that the sessions use, and the KiB of each beside its buffered items."""
    with serving(source, following("/ticks")) as server:
        empty = server.resident_kib()
        sessions = start_sessions(server, count)
        cpu, began = server.cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        cpu, ended = server.cpu_seconds() - cpu, time.monotonic()
        buffered = sum(int(ended - started) for _, started in sessions) * EVENT_BYTES / 1024
        memory = (server.resident_kib() - empty - buffered) / count
        require(source.get("/counts")["ticking"] == count, "some sessions lost their streams")
        with Client(server) as client:
            for session, started in sessions[:: max(count // CHECKED_SESSIONS, 1)]:
                _check_ticks(client.call("feed_poll", session_id=session), ended - started)
    return cpu / (ended - began), memory


def _check_ticks(page, age):
    numbers = [item["data"]["number"] for item in page["items"]]
    require(page["status"] == "running" and numbers, f"a session is not live: {page}")
    require(page["has_more"] or len(numbers) >= int(age) - 1, "a session fell behind its stream")
    require(numbers == list(range(numbers[0], numbers[-1] + 1)), "an event was lost or doubled")


def many_sessions(source, rounds):
    """One round, since each figure is already a mean over thousands of sessions."""
    each = {}
    for count, seconds in CROWDS.items():
        cores, memory = hold_sessions(source, count, seconds)
        each[count] = [cores / count], [memory]
        name = f"{count:,} sessions at an event a second"
        yield Figure(f"{name}: CPU", [cores], "cores", target=0.5 if count == 2000 else None)
        yield Figure(f"{name}: memory of each", [memory * 1.024], "KB", target=64)
    for index, cost in enumerate(("CPU", "memory")):
        small, large = each[1000][index], each[10_000][index]
        yield growth(f"ten times the sessions: {cost} per session", small, large)
