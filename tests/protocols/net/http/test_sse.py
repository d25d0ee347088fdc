import json
import tracemalloc

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from crank.protocols.common.errors import UpstreamUnreachable
from crank.protocols.net.http.sse import SseParser
from tests.rest import unchunk

PIECES = [b"data", b"id", b"event", b"retry", b":", b": ", b"\r", b"\n", b"\n\n", b"12", b"x" * 9]


def parse(chunks, max_bytes=1 << 20):
    parser = SseParser(max_bytes)
    events = [event for chunk in chunks for event in parser.feed(chunk)]
    return events, parser.retry, parser.oversized


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def test_the_corpus_however_it_is_split(shared):
    cases = json.loads((shared / "corpus/sse/cases.json").read_bytes())
    assert cases
    for case in cases:
        data = case["stream"].encode()
        events = [tuple(e[key].encode() for key in ("event", "id", "data")) for e in case["events"]]
        retry = case["retry"] / 1000 if case.get("retry") is not None else None
        halves = ([data[:at], data[at:]] for at in range(min(len(data), 300)))
        for chunks in (cut(data, 1), *halves):
            assert parse(chunks) == (events, retry, 0), case["name"]


@given(
    st.lists(st.sampled_from([*PIECES, b"\xef\xbb\xbf", b"data: "]), min_size=30), st.integers(1, 9)
)
def test_splitting_changes_nothing_even_past_the_limit(pieces, size):
    data = b"".join(pieces)
    assert parse(cut(data, size), 10) == parse([data], 10)


@pytest.mark.parametrize("size", [1, 1000])
def test_the_limit_covers_all_of_an_events_lines(size):
    data = b"data: 1234\ndata: 12345\n\ndata: 12345\ndata: 12345\nid: 7\n\n:%b\ndata: 1\n\n"
    events, _, oversized = parse(cut(data % (b"x" * 50), size), 10)
    assert (events, oversized) == ([(b"message", b"", b"1234\n12345"), (b"message", b"7", b"1")], 1)


def test_an_absurd_id_or_retry_is_not_kept():
    data = b"id: %b\ndata: 1\n\nretry: %b\ndata: 2\n\n" % (b"x" * 20_000, b"9" * 5000)
    assert parse([data]) == ([(b"message", b"", b"2")], None, 1)


@pytest.mark.parametrize("chunk", [b"x" * 10_000, b"data: %b\n" % (b"x" * 10_000)], ids=range(2))
def test_an_endless_event_is_not_held(chunk):
    parser = SseParser(100_000)
    parser.feed(b"data: ")
    tracemalloc.start()
    for _ in range(1000):
        parser.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert (parser.feed(b"\n\ndata: 1\n\n"), parser.oversized) == ([(b"message", b"", b"1")], 1)


@given(st.lists(st.sampled_from([b"\r\n", b"0\r\n\r\n", b"x" * 26])), st.integers(1, 40))
def test_chunks_are_joined_however_they_are_split(chunks, size):
    framed = b"".join(b"%X;a=b\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    assert trio.run(unchunk, cut(framed + b"0\r\nTrailer: 1\r\n\r\n", size)) == b"".join(chunks)


@pytest.mark.parametrize(
    "framed", [b"3\r\nab", b"2\r\nab\r\n", b"1\r\nab\r\n0\r\n\r\n"], ids=range(3)
)
async def test_broken_chunks_are_never_a_clean_end(framed):
    with pytest.raises(UpstreamUnreachable, match="before the upstream's reply was complete"):
        await unchunk([framed])


@pytest.mark.parametrize("framed", [b"zz\r\n", b"1;" + b"x" * 5000], ids=range(2))
async def test_reading_stops_at_a_broken_chunk(framed):
    reads = iter([framed, b"more"])
    with pytest.raises(UpstreamUnreachable, match="before the upstream's reply was complete"):
        await unchunk(reads)
    assert list(reads) == [b"more"]
