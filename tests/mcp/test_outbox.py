import json
import math

from crank.mcp.http.streams import forward
from crank.mcp.outbox import MAX_MESSAGES, Notifier, Outbox


async def test_progress_is_sent_only_when_it_rises():
    outbox = Outbox()
    notifier = Notifier(outbox, "token", None, None)
    for done in (0, 0, 2, 1, math.nan, math.inf, 2, 3.5):
        notifier.progress(done, 3)
    sent = [json.loads(text)["params"] for _, text in await outbox.read(0)]
    assert [(step["progress"], step.get("total")) for step in sent] == [(0, 3), (2, 3), (3.5, None)]


async def test_a_slow_reader_loses_the_oldest_notifications_and_is_told():
    class Recorder:
        text = b""

        async def write(self, events):
            self.text += events

    outbox, recorder = Outbox(), Recorder()
    for _ in range(MAX_MESSAGES + 9):
        outbox.put(b"note")
    outbox.close(b"response")
    outbox.put(b"late")
    await forward(recorder, outbox)
    assert recorder.text.startswith(b": 10 notifications were dropped\n")
    assert recorder.text.count(b"data: ") == MAX_MESSAGES
    assert recorder.text.endswith(b"data: response\n\n")
