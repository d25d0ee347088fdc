"""The gateway under the soak: starting, killing and measuring it."""

import re
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import psutil
import trio

from fixtures.waiting import eventually
from tests.gateway import CRANK, GatewayProcess

_TASKS = re.compile(r"tasks living: (\d+)")
# Usage records are kept for days by design, so they are measured apart.
_STORE_BYTES = "SELECT name LIKE '%usage%', sum(pgsize) FROM dbstat GROUP BY 1 ORDER BY 1"


class Sample(NamedTuple):
    memory_mib: float
    descriptors: int
    threads: int
    tasks: int
    store_mib: float
    usage_mib: float


class SoakedGateway(GatewayProcess):
    """`url` is None while no process serves, so that nothing is sent to a port that is not ours."""

    def __init__(self, folder):
        super().__init__(folder)
        self._command[: len(CRANK)] = [sys.executable, "-P", Path(__file__).with_name("probed.py")]
        self._store = folder / ".crank" / "store.db"
        self.logs = []  # of the processes that have ended

    async def come_up(self):
        await trio.to_thread.run_sync(self.start)

    def crash(self):
        """Kill the process with SIGKILL, and say whether it was still running."""
        self.url = None
        was_running = self.process.poll() is None
        self.kill()
        self.logs.append(self.log)
        return was_running

    async def sample(self):
        answered = len(_TASKS.findall(self.log))
        self.process.send_signal(signal.SIGUSR1)
        await eventually(lambda: len(_TASKS.findall(self.log)) > answered)
        process = psutil.Process(self.process.pid)
        with closing(sqlite3.connect(f"file:{self._store}?mode=ro", uri=True, timeout=30)) as store:
            (_, rest), (_, usage) = store.execute(_STORE_BYTES).fetchall()
        return Sample(
            memory_mib=process.memory_info().rss / 2**20,
            descriptors=process.num_fds(),
            threads=process.num_threads(),
            tasks=int(_TASKS.findall(self.log)[-1]),
            store_mib=rest / 2**20,
            usage_mib=usage / 2**20,
        )
