"""Through the runtime and the command line, as an operator meets it."""

import json
import shutil
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

import crank
from crank.cli import main
from crank.demo import soap_upstream
from fixtures.soap import WSDLS, Answer

JOB = """
operations:
  export:
    description: Export the orders.
    upstream: shop
    request: {operation: StartExport}
    execution:
      mode: async_job
      job:
        status: {operation: GetExport, body: {ticket: "${reply.ticket}"}}
        done: done
        poll_interval: 10ms
"""


def test_import_check_call_and_run_a_job(node, tmp_path):
    def cli(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--workspace", str(tmp_path)])
        assert result.exit_code == 0, result.output
        return result.stdout

    source, url = str(WSDLS / "orders.wsdl"), f"{node}/orders11"
    report = json.loads(cli("import", "wsdl", source, "--name", "shop", "--url", url, "--json"))
    assert (len(report["imported"]), report["skipped"]) == (5, [])
    (tmp_path / "operations/export.yaml").write_text(JOB)
    cli("check")

    async def use():
        async with crank.open_runtime(tmp_path, store="memory") as runtime:
            order = {"customer": "Ada", "line": [{"sku": "TEA-1", "quantity": 3}]}
            placed = await runtime.call(report["imported"][0], order)
            job = await runtime.call("export_start")
            waiting = {"job_id": job["job_id"], "wait_ms": 30_000}
            return placed["result"]["total"], (await runtime.call("export_result", waiting))

    assert trio.run(use) == ("7.50", {"result": {"done": True, "rows": 42}})


async def test_the_demo_quotes_and_faults(tmp_path):
    demo = Path(soap_upstream.__file__).parent / "workspace"
    shutil.copytree(demo / "descriptions/shipping", tmp_path / "descriptions/shipping")
    shutil.copy(demo / "operations/soap.yaml", tmp_path / "crank.yaml")
    parcel = {"country": "DE", "weight_kg": 2, "speed": "standard"}
    async with (
        soap_upstream.serve() as url,
        crank.open_runtime(tmp_path, store="memory", environ={"DEMO_SOAP_URL": url}) as runtime,
    ):
        quoted = await runtime.call("get_shipping_quote", parcel)
        with pytest.raises(crank.ToolError) as caught:
            await runtime.call("get_shipping_quote", parcel | {"country": "AQ"})
    price = {"currency": "EUR", "value": "6.50"}
    assert quoted == {"result": {"quote": [{"speed": "standard", "price": price, "days": 3}]}}
    assert "DE" in caught.value.details["fault"]["detail"]["NotServed"]["served"]


async def test_an_echoed_credential_is_scrubbed(server, tmp_path):
    server.answer = lambda request: Answer(b"<html><pre>" + request.body, 500, "text/html")
    upstream = {
        "protocol": "soap",
        "wsdl": str(WSDLS / "orders.wsdl"),
        "url": server.url,
        "ws_security": {"username": "ada", "password": "first&hunter2"},
        "soap_headers": {"{urn:x}Login": {"token": "${env.T}"}},
    }
    operation = {
        "upstream": "shop",
        "description": "Start.",
        "request": {"operation": "StartExport"},
    }
    workspace = {"upstreams": {"shop": upstream}, "operations": {"start": operation}}
    (tmp_path / "crank.yaml").write_text(json.dumps(workspace))
    async with crank.open_runtime(tmp_path, store="memory", environ={"T": "<hunter2>"}) as runtime:
        with pytest.raises(crank.ToolError) as caught:
            await runtime.call("start")
    assert caught.value.details["body"].count("[redacted]") == 2
    assert "hunter2" not in str(caught.value.details)
