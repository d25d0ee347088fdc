"""Sessions on slow streams: how soon a poll is answered, and what many of them cost."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles
from typing import NamedTuple

from tests.benchmarks.client import Client
from tests.benchmarks.report import Figure, growth, require
from tests.benchmarks.workspaces import serving

STAMPS = 300
STAMP_INTERVAL_MS = 20
EVENT_BYTES = 240  # an item in a buffer: the event, with its type and id
STARTERS = 10
START_SECONDS = 90  # well within the five minutes after which a session expires unpolled
CHECKED_SESSIONS = 50
# Sessions: for how many seconds they are watched. Each writes its journal at least once in that.
CROWDS = {1000: 10, 2000: 10, 10_000: 30}


class Crowd(NamedTuple):
    count: int
    cores: float  # used by all together
    kilobytes: float  # of each, beside its buffered items
    slowest_poll: float  # in milliseconds


def following(path, **streaming):
    operation = {"description": "Follow sales.", "upstream": "rest", "request": {"path": path}}
    return {"feed": operation | {"execution": {"mode": "session", "streaming": streaming}}}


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


def start_sessions(server, count, seconds=START_SECONDS):
    """Return each session's id, and when it was started. There are fewer if time runs out."""
    deadline = time.monotonic() + seconds

    def start_share(_):
        share = []
        with Client(server) as client:
            while len(share) < count // STARTERS and time.monotonic() < deadline:
                share.append((client.call("feed_start")["session_id"], time.monotonic()))
        return share

    with ThreadPoolExecutor(STARTERS) as pool:
        return [each for share in pool.map(start_share, range(STARTERS)) for each in share]


def hold_sessions(source, wanted, seconds):
    with serving(source, following("/ticks")) as server:
        empty = server.resident_kib()
        sessions = start_sessions(server, wanted)
        count, cpu, began = len(sessions), server.cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        cpu, ended = server.cpu_seconds() - cpu, time.monotonic()
        buffered = sum(int(ended - started) for _, started in sessions) * EVENT_BYTES
        memory = (server.resident_kib() - empty) * 1024 - buffered
        require(source.get("/counts")["ticking"] == count, "some sessions lost their streams")
        with Client(server) as client:
            checked = sessions[:: max(count // CHECKED_SESSIONS, 1)]
            slowest = max(_check_ticks(client, *each) for each in checked)
    return Crowd(count, cpu / (ended - began), memory / count / 1000, slowest)


def _check_ticks(client, session, started):
    """Poll a session, and return the milliseconds that it took."""
    asked = time.monotonic()
    page, age = client.call("feed_poll", session_id=session), asked - started
    took = (time.monotonic() - asked) * 1000
    numbers = [item["data"]["number"] for item in page["items"]]
    require(page["status"] == "running" and numbers, f"a session is not live: {page}")
    require(page["has_more"] or len(numbers) >= int(age) - 1, "a session fell behind its stream")
    require(numbers == list(range(numbers[0], numbers[-1] + 1)), "an event was lost or doubled")
    return took


def many_sessions(source, rounds):
    """One round, since each figure is already a mean over thousands of sessions."""
    crowds = {}
    for wanted, seconds in CROWDS.items():
        crowd = crowds[wanted] = hold_sessions(source, wanted, seconds)
        name, is_target = f"{wanted:,} sessions at an event a second", wanted == 2000
        marks = {"target": min(wanted, 7000), "aim": wanted, "higher_is_better": True}
        yield Figure(f"{name}: started in {START_SECONDS} s", [crowd.count], **marks)
        yield Figure(f"{name}: CPU", [crowd.cores], "cores", target=0.5 if is_target else None)
        yield Figure(f"{name}: memory of each", [crowd.kilobytes], "KB", target=64)
        yield Figure(f"{name}: the slowest of {CHECKED_SESSIONS} polls", [crowd.slowest_poll], "ms")
    few, many = crowds[1000], crowds[10_000]
    more = f"{many.count / few.count:.3g} times the sessions"
    yield growth(f"{more}: CPU per session", [few.cores / few.count], [many.cores / many.count])
    yield growth(f"{more}: memory per session", [few.kilobytes], [many.kilobytes])
