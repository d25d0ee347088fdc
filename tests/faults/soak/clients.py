"""The soak's clients. Each round uses one operation as an agent would, and checks the answers."""

import json
import socket
from contextlib import suppress
from itertools import count
from urllib.parse import urlsplit

import httpx
import trio

from fixtures.chaos import reset
from fixtures.ledger import BULK_ROWS
from tests.faults.soak.checks import SessionHistory, check_run, require
from tests.gateway import MODERN, RawClient

# What a spoilt upstream or a crash may cause. Any other code is a fault of the gateway's.
UPSTREAM_FAULTS = {
    "upstream_unreachable",
    "upstream_timeout",
    "upstream_error",
    "upstream_malformed",
    "interrupted",
}
PATIENCE = 100.0
_keys = count(1)


class Outlasted(Exception):
    """Restarts took so long that the round's handle may rightly have expired."""


class Client:
    """One agent. A round returns whether it got as far as a sound answer."""

    def __init__(self, soak, operation, http, version, chance):
        self._soak = soak
        self._operation = operation
        self._raw = RawClient(http, None, version)
        self._chance = chance
        self._safe_until = None

    async def round(self):
        play = {
            "unary": self._unary,
            "window": self._window,
            "summary": self._summary,
            "session": self._session,
            "job": self._job,
            "collect": self._job,
            "bulk": self._bulk if self._operation == "bulk_cut" else self._misbehave,
        }[self._operation.partition("_")[0]]
        self._safe_until = trio.current_time() + self._soak.plan.retention
        try:
            return await play(f"{self._operation}-{next(_keys)}")
        except Outlasted:
            self._soak.counts["rounds outlasted by restarts"] += 1
            return False

    async def _connect(self):
        while self._soak.gateway.url is None:  # noqa: ASYNC110
            await trio.sleep(0.1)
        self._raw.url = self._soak.gateway.mcp_url

    async def _try(self, suffix, arguments, *, tool=None, expected=()):
        """Call a tool once. Return its payload, its `{"error"}`, or None for a lost answer."""
        await self._connect()
        life, asked_at = self._soak.gateway.process, trio.current_time()
        try:
            if self._raw.version != MODERN and self._raw.session_id is None:
                await self._raw.initialize()
            answer = await self._raw.call(tool or self._operation + suffix, arguments)
        except httpx.TransportError as error:
            require(life.returncode is not None, "only a kill loses an answer", suffix, error)
            self._soak.counts["answers lost to a kill"] += 1
            return None
        finally:
            self._soak.note_wait("for an answer", asked_at)
        if trio.current_time() > self._safe_until:
            raise Outlasted
        self._soak.counts["calls answered"] += 1
        if error := "status" not in answer and "items" not in answer and answer.get("error"):
            self._soak.errors[error["code"]] += 1
            if error["code"] == "store_unavailable":  # on a starved machine: as good as lost
                return None
            require(error["code"] in {*UPSTREAM_FAULTS, *expected}, "no other error", suffix, error)
        elif error := answer.get("error"):
            require(error["code"] in UPSTREAM_FAULTS, "no other failure", suffix, error)
        return answer

    async def _insist(self, suffix, arguments, **options):
        while (answer := await self._try(suffix, arguments, **options)) is None:
            pass
        return answer

    async def _unary(self, key):
        answer = await self._try("", {"key": key})
        if answer is None or "error" in answer:
            return False
        require(answer["result"]["key"] == key, "a call gets its own answer", key, answer)
        self._soak.acknowledged.append(key)
        return True

    async def _window(self, key):
        answer = await self._insist("", {"key": key})
        check_run(key, answer.get("items", []))
        if items := answer.get("items"):
            require(answer.get("malformed", 0) >= items[-1]["bad"], "malformed is counted", answer)
        return bool(items)

    async def _summary(self, key):
        answer = await self._insist("", {"key": key})
        if total := answer.get("item_count"):
            n = answer["summary"]["fields"]["n"]
            found = (n["count"], n["min"], n["max"], n["mean"])
            require(found == (total, 1, total, (total + 1) / 2), "a summary covers all", answer)
        return bool(total)

    async def _session(self, key):
        started = await self._try("_start", {"key": key})
        if started is None or "error" in started:
            return False
        handle = {"session_id": started["session_id"]}
        history = SessionHistory(
            key,
            resumes=self._operation in ("session_sse", "session_blocking"),
            may_drop=self._operation != "session_blocking",
        )
        # A lost answer may have moved the session's own cursor, so from then on one is given.
        sure, running = True, True
        ends = trio.current_time() + self._chance.uniform(0.3, 1) * self._soak.plan.session_seconds
        while running and trio.current_time() < ends and not self._soak.ending:
            luck, start = self._chance.random(), history.cursor
            if luck < 0.1:
                start = max(start - self._chance.randint(1, 20), 0)
            elif luck < 0.15:
                sure = False
                await self._vanish("_poll", handle)
            elif self._operation == "session_duplex" and luck < 0.5:
                note = {"message": {"key": f"note-{next(_keys)}"}}
                await self._try("_send", handle | note, expected=["invalid_arguments"])
            cursor = {} if sure and start == history.cursor else {"cursor": start}
            page = await self._try("_poll", handle | cursor | {"wait_ms": 1000})
            if page is None:
                sure = False
                continue
            history.add(start, page)
            running = page["status"] == "running"
            await trio.sleep(0 if page["has_more"] else self._chance.uniform(0.2, 0.8))
        await self._stop_and_drain(handle, history)
        return history.cursor > 0

    async def _stop_and_drain(self, handle, history):
        stopped = await self._insist("_stop", handle)
        require(stopped["status"] in ("stopped", "failed"), "a stop ends a session", stopped)
        page = {"has_more": True}
        while page["has_more"]:
            page = await self._insist("_poll", handle | {"cursor": history.cursor})
            require(page["status"] == stopped["status"], "a stop is not undone", stopped, page)
            history.add(history.cursor, page)
        self._soak.counts.update(
            {
                "sessions": 1,
                "session items read": history.cursor - history.dropped,
                "session items reported dropped": history.dropped,
                "session interruptions reported": history.interruptions,
            }
        )

    async def _job(self, key):
        collects = self._operation.startswith("collect")
        arguments = {"key": key, "idempotency_key": key} | ({"count": 5} if collects else {})
        handle = {"job_id": (await self._insist("_start", arguments))["job_id"]}
        if self._chance.random() < 0.1:
            await self._vanish("_result", handle | {"wait_ms": 5000})
        state = {"status": "running"}
        if self._chance.random() < 0.1:
            state = await self._insist("_cancel", handle)
        while state["status"] in ("created", "running"):
            state = await self._insist("_status", handle | {"wait_ms": 2000})
        again = await self._insist("_start", arguments)
        require(again == handle | {"status": state["status"]}, "a key finds its job", state, again)
        answer = await self._insist("_result", handle, expected=["job_cancelled"])
        self._soak.counts[f"jobs {state['status']}"] += 1
        require(("result" in answer) == (state["status"] == "completed"), "one end", state, answer)
        if "result" not in answer:
            return False
        if collects:
            check_run(key, answer["result"]["items"])
            require(answer["result"]["item_count"] == 5, "a job has its whole stream", answer)
        else:
            require(answer["result"]["key"] == key, "a job has its own result", key, answer)
            self._soak.acknowledged.append(key)
        return True

    async def _bulk(self, _key):
        answer = await self._insist("", {})
        if "result_id" not in answer:
            return False
        offset = self._chance.randrange(BULK_ROWS)
        part = {"result_id": answer["result_id"], "offset": offset}
        rest = await self._insist("", part, tool="crank_read")
        require(rest["result"][0]["row"] == offset, "a cut result can be read", offset)
        await trio.sleep(3)
        return True

    async def _misbehave(self, _key):
        await self._vanish("", {}, sent=self._chance.random())
        await self._vanish("", {}, linger=self._chance.uniform(1, 3))
        await self._vanish("", {"key": "unread"}, tool="window_sse", linger=0.3)
        return True

    async def _vanish(self, suffix, arguments, *, tool=None, sent=1.0, linger=None):
        """Send a call, or a share of it, read nothing, and reset the connection."""
        await self._connect()
        url = urlsplit(self._raw.url)
        message = self._raw.tool_call(tool or self._operation + suffix, arguments)
        body = json.dumps(message)
        headers = self._raw.headers(message) | {
            "host": url.netloc,
            "content-type": "application/json",
            "content-length": len(body),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request = f"POST {url.path} HTTP/1.1\r\n{head}\r\n{body}".encode()
        with suppress(OSError, trio.BrokenResourceError), trio.socket.socket() as plain:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await plain.connect((url.hostname, url.port))
            stream = trio.SocketStream(plain)
            await stream.send_all(request[: round(len(request) * sent)])
            await trio.sleep(self._chance.uniform(0, 0.2) if linger is None else linger)
            reset(stream)
            self._soak.counts["clients that vanished"] += 1
