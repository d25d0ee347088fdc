"""One soak: a stretch of kills, a calm stretch, and then a reckoning."""

import math
import random
import shutil
from collections import Counter
from contextlib import AsyncExitStack, suppress

import httpx
import trio
from attrs import frozen

from fixtures.chaos import ChaosProxy
from fixtures.ledger import PROTO, WSDL, serve_ledger
from fixtures.rest_http import serve
from tests.faults.soak.checks import Violation, levels, still_growing
from tests.faults.soak.clients import PATIENCE, Client
from tests.faults.soak.gateway import SoakedGateway
from tests.faults.soak.workspace import CALL_TIMEOUT, operations, workspace
from tests.gateway import LEGACY, MODERN, RawClient, write_workspace

_FAULT_ODDS = 0.03
_SAMPLE_INTERVAL = 2.0
_RELOAD_INTERVAL = 15.0
# A shorter calm stretch is all warming up, so its growth is not judged.
_LEAST_CALM_TO_JUDGE = 180.0


@frozen(kw_only=True)
class Plan:
    seed: int
    kills: int
    life_seconds: float  # how long a process serves before it is killed, on average
    calm_seconds: float
    session_seconds: float
    retention: float  # also how long a session may go unpolled, and a job may take
    pause: float  # between a client's rounds, on average


class Soak:
    """Run it once. `violations` then lists every broken promise."""

    def __init__(self, plan, folder):
        self.plan = plan
        self.gateway = SoakedGateway(folder)
        self.violations = []
        self.counts = Counter()
        self.errors = Counter()
        self.faults = Counter()
        self.longest_waits = Counter()
        self.acknowledged = []  # the keys that an upstream must have acted on
        self.samples = []
        self.ending = False
        self._folder = folder
        self._chance = random.Random(plan.seed)
        self._unproven = set(operations(plan.retention))
        self._ports = {}
        self._edition = 0

    async def run(self):
        async with AsyncExitStack() as stack:
            ledger = await stack.enter_async_context(serve_ledger(self.plan.seed))
            for name, port in ledger.ports.items():
                proxy = ChaosProxy(port, self._own_chance(), _FAULT_ODDS, 1.3 * CALL_TIMEOUT)
                proxy.faults = self.faults
                self._ports[name] = (await stack.enter_async_context(serve(proxy))).port
            self._write_workspace()
            shutil.copy(PROTO, self._folder)
            shutil.copy(WSDL, self._folder)
            await self.gateway.come_up()
            stack.push(self.gateway)
            async with trio.open_nursery() as nursery:
                for index, operation in enumerate(sorted(self._unproven)):
                    version = LEGACY if index % 3 == 2 else MODERN
                    nursery.start_soon(self._keep_calling, operation, version)
                await self._kill_repeatedly()
                await self._stay_calm()
                await self._expect("every operation works", lambda: not self._unproven)
                self.ending = True
            self._shut_down()
            await self._expect("every upstream stream is closed", lambda: not ledger.open_feeds)
        self._reckon(ledger)

    def note_wait(self, name, since):
        seconds = math.ceil(trio.current_time() - since)
        self.longest_waits[name] = max(self.longest_waits[name], seconds)

    def _own_chance(self):
        return random.Random(self._chance.random())

    async def _keep_calling(self, operation, version):
        chance = self._own_chance()
        # No idle connections, for one that the gateway has just closed would lose an answer.
        limits = httpx.Limits(max_keepalive_connections=0)
        async with httpx.AsyncClient(
            timeout=PATIENCE, trust_env=False, verify=False, limits=limits
        ) as http:
            client = Client(self, operation, http, version, chance)
            while not self.ending:
                try:
                    with trio.fail_after(self.plan.session_seconds + 2 * PATIENCE):
                        if await client.round():
                            self._unproven.discard(operation)
                except (Violation, AssertionError, LookupError, trio.TooSlowError) as error:
                    self.violations.append(f"{operation}: {error!r}")
                await trio.sleep(chance.uniform(0, 2 * self.plan.pause))

    async def _kill_repeatedly(self):
        for _ in range(self.plan.kills):
            if self._chance.random() < 0.3:
                self._write_workspace()  # the kill may fall before, in or after the reload
            await trio.sleep(self._chance.uniform(0.1, 1.9) * self.plan.life_seconds)
            if not self.gateway.crash():
                self.violations.append("the gateway ended by itself")
            self.counts["kills"] += 1
            killed_at = trio.current_time()
            await self.gateway.come_up()
            self.note_wait("for a restart", killed_at)

    async def _stay_calm(self):
        ends, reload_at = trio.current_time() + self.plan.calm_seconds, 0
        while trio.current_time() < ends:
            if trio.current_time() > reload_at:
                await self._reload()
                reload_at = trio.current_time() + _RELOAD_INTERVAL
            self.samples.append(await self.gateway.sample())
            await trio.sleep(_SAMPLE_INTERVAL)

    def _write_workspace(self):
        self._edition += 1
        write_workspace(self._folder, workspace(self._ports, self.plan.retention, self._edition))

    async def _reload(self):
        """Save a broken file, which must change nothing, and then a new edition."""
        write_workspace(self._folder, {"operations": "broken"})
        await trio.sleep(self._chance.uniform(0, 1.5))
        self._write_workspace()
        async with httpx.AsyncClient(timeout=PATIENCE, trust_env=False, verify=False) as http:
            client = RawClient(http, self.gateway.mcp_url)
            with trio.move_on_after(PATIENCE):
                while f"'edition_{self._edition}'" not in str(await client.ask("tools/list")):  # noqa: ASYNC110
                    await trio.sleep(0.5)
                self.counts["reloads seen"] += 1
                return
        self.violations.append("an edit of the workspace never took effect")

    async def _expect(self, promise, condition):
        with suppress(trio.TooSlowError), trio.fail_after(PATIENCE):
            while not condition():  # noqa: ASYNC110
                await trio.sleep(0.1)
            return
        self.violations.append(f"not so: {promise} (unproven: {sorted(self._unproven)})")

    def _shut_down(self):
        if status := self.gateway.stop():
            self.violations.append(f"SIGTERM gave the exit status {status}")
        self.gateway.crash()

    def _reckon(self, ledger):
        acts = Counter(ledger.acts)
        self.faults += ledger.oddities
        self.counts["acts at upstreams"] = len(ledger.acts)
        self.violations += [f"{key} was submitted {n} times" for key, n in acts.items() if n > 1]
        self.violations += [f"{key} never arrived" for key in self.acknowledged if key not in acts]
        self.violations += [
            f"the gateway logged a crash:\n{log[log.index('Traceback') :][:2500]}"
            for log in self.gateway.logs
            if "Traceback" in log
        ]
        if self.plan.calm_seconds >= _LEAST_CALM_TO_JUDGE:
            self.violations += [f"{name} is still growing" for name in still_growing(self.samples)]

    def report(self):
        """Return what happened, for people."""
        lines = []
        for title, counts in (
            ("Work", self.counts),
            ("Faults of upstreams", self.faults),
            ("Errors that clients got", self.errors),
            ("Longest waits, in seconds", self.longest_waits),
        ):
            lines += [title, *(f"  {name:34}{n:>9}" for name, n in sorted(counts.items()))]
        if len(self.samples) >= 3:
            lines.append("Without kills: medians of the middle third and the last")
            for name, (middle, last) in levels(self.samples).items():
                lines.append(f"  {name:25}{middle:>9.1f}{last:>9.1f}")
        return "\n".join([*lines, f"Violations: {len(self.violations)}", *self.violations])
