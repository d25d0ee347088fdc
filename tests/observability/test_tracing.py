"""Trace context on its way upstream, with and without spans."""

import sys

from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fixtures.rest import serve_rest
from tests.gateway import payload_of
from tests.guarded import guarded

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = f"00-{TRACE}-{SPAN}-01"
CONTEXT = {"traceparent": PARENT, "tracestate": "vendor=1"}


async def seen_upstream(gateway, headers=None, meta=None):
    client = gateway.caller()
    response = await client.post(client.tool_call("echo", meta=meta), headers)
    sent = payload_of(response.json()["result"])["result"]["headers"]
    return {name: value for name, value in sent.items() if name.startswith("trace")}


async def test_without_an_endpoint_only_a_valid_context_passes_through(tmp_path):
    async with guarded(tmp_path, "open") as gateway:
        assert await seen_upstream(gateway) == {}
        assert await seen_upstream(gateway, CONTEXT) == CONTEXT
        assert await seen_upstream(gateway, meta=CONTEXT) == CONTEXT
        inner = {"traceparent": PARENT.replace(SPAN, "1" * 16)}
        assert await seen_upstream(gateway, CONTEXT, inner) == inner
        assert await seen_upstream(gateway, meta={"traceparent": f"01{PARENT[2:]}-a\r\nb"}) == {}
        future = {"traceparent": f"01{PARENT[2:]}-more"}
        assert await seen_upstream(gateway, future | {"tracestate": "x" * 2000}) == future
        assert await seen_upstream(gateway, {"tracestate": "vendor=1"}) == {}
        zeros = (PARENT.replace(TRACE, "0" * 32), PARENT.replace(SPAN, "0" * 16))
        for parent in ("junk", PARENT.upper(), f"{PARENT}-x", f"ff{PARENT[2:]}", *zeros):
            assert await seen_upstream(gateway, CONTEXT | {"traceparent": parent}) == {}


async def test_a_calls_span_lies_between_the_caller_and_the_upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with serve_rest() as collector:
        collector.answer("v1")
        environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/"}
        async with guarded(tmp_path, "open", environ=environ) as gateway:
            sent = await seen_upstream(gateway, CONTEXT)
            await gateway.caller().call("echo", {"private": 1})
        await collector.until(lambda: collector.requests)
    body = b"".join(request.body for request in collector.requests_to("/v1/traces"))
    batches = ExportTraceServiceRequest.FromString(body).resource_spans
    good, bad = (span for batch in batches for span in batch.scope_spans[0].spans)
    assert (good.name, good.parent_span_id.hex()) == ("tools/call echo", SPAN)
    assert sent == CONTEXT | {"traceparent": f"00-{TRACE}-{good.span_id.hex()}-01"}
    assert (good.status.code, bad.status.code) == (0, bad.status.STATUS_CODE_ERROR)
    assert b"private" not in body
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


async def test_a_hosts_provider_and_current_span_are_used(tmp_path, monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    async with guarded(tmp_path, "open") as gateway:
        with provider.get_tracer("host").start_as_current_span("work"):
            await gateway.runtime.call("echo")
    call, work = exporter.get_finished_spans()
    assert call.parent.span_id == work.context.span_id


async def test_without_the_extra_it_says_so_and_serves(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "crank.observability.exporting", None)
    environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    async with guarded(tmp_path, "open", environ=environ) as gateway:
        assert await seen_upstream(gateway, CONTEXT) == CONTEXT
    assert "crank-mcp[tracing]" in caplog.text
