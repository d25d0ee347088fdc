"""The demo's gRPC server: a small shop's warehouse, whose stock keeps moving."""

import itertools
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc
import trio
from google.protobuf.message_factory import GetMessageClass

from crank.protocols.grpc.descriptors import Descriptors
from crank.protocols.grpc.protoc import compile_sources
from crank.protocols.grpc.sources import gather

PROTO = Path(__file__).parent / "workspace/descriptions/warehouse/warehouse.proto"
MAX_CALLS = 200  # each takes a thread

_PACKAGE = "shop.warehouse.v1"
_PRODUCTS = {
    "MUG-1": ("Stoneware mug", "A1"),
    "TEA-2": ("Loose-leaf tea, 250 g", "A4"),
    "POT-3": ("Cast-iron teapot", "B2"),
    "TIN-4": ("Tea tin", "C1"),
}
_STEP_SECONDS = 0.1  # products take turns to move, one a step
_REORDER_LEVEL = 5
# A product's stock after each of its turns, round and round.
_LEVELS = (60, 57, 56, 52, 50, 45, 44, 41, 37, 35, 34, 29, 26, 24, 20, 19, 14, 11, 9, 5)


class _Warehouse:
    """Stock follows from the time alone, so every caller sees the same and no lock is needed."""

    def __init__(self, descriptors: Descriptors) -> None:
        self._pool = descriptors.pool
        self._opened = time.monotonic()

    def handler(self) -> Any:
        methods = {
            "GetStock": grpc.unary_unary_rpc_method_handler(self._get_stock),
            "WatchMovements": grpc.unary_stream_rpc_method_handler(self._watch_movements),
        }
        return grpc.method_handlers_generic_handler(f"{_PACKAGE}.Warehouse", methods)

    def _get_stock(self, request: bytes, context: Any) -> bytes:
        sku = self._type("GetStockRequest").FromString(request).sku
        _check(sku, context)
        name, shelf = _PRODUCTS[sku]
        on_hand = _on_hand(sku, self._step())
        return self._encode(
            "Stock", sku=sku, name=name, shelf=shelf, on_hand=on_hand, reorder_level=_REORDER_LEVEL
        )

    def _watch_movements(self, request: bytes, context: Any) -> Iterator[bytes]:
        wanted = self._type("WatchMovementsRequest").FromString(request).sku
        if wanted:
            _check(wanted, context)
        ended = threading.Event()
        if not context.add_callback(ended.set):
            return
        for step in itertools.count(self._step() + 1):
            if ended.wait(self._opened + step * _STEP_SECONDS - time.monotonic()):
                return
            sku = list(_PRODUCTS)[step % len(_PRODUCTS)]
            if wanted in ("", sku):
                on_hand = _on_hand(sku, step)
                change = on_hand - _on_hand(sku, step - 1)
                reason, at = "DELIVERED" if change > 0 else "PICKED", datetime.now(UTC)
                yield self._encode(
                    "Movement", sku=sku, reason=reason, change=change, on_hand=on_hand, at=at
                )

    def _step(self) -> int:
        return int((time.monotonic() - self._opened) / _STEP_SECONDS)

    def _type(self, name: str) -> Any:
        return GetMessageClass(self._pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))

    def _encode(self, name: str, /, **fields: object) -> bytes:
        return bytes(self._type(name)(**fields).SerializeToString())


def _on_hand(sku: str, step: int) -> int:
    place = list(_PRODUCTS).index(sku)
    turns = (step - place) // len(_PRODUCTS)
    return _LEVELS[(turns + 5 * place + 1) % len(_LEVELS)]


def _check(sku: str, context: Any) -> None:
    if sku not in _PRODUCTS:
        context.abort(grpc.StatusCode.NOT_FOUND, f"The products are {', '.join(_PRODUCTS)}.")


@asynccontextmanager
async def serve() -> AsyncIterator[str]:
    """Run the warehouse on a free loopback port, and yield its URL."""
    sources = await gather([str(PROTO)], [], lambda location: trio.Path(location).read_bytes())
    descriptors = await trio.to_thread.run_sync(Descriptors, await compile_sources(sources))
    threads = ThreadPoolExecutor(MAX_CALLS, thread_name_prefix="crank-demo-grpc")
    server = grpc.server(
        threads, [_Warehouse(descriptors).handler()], maximum_concurrent_rpcs=MAX_CALLS
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(server.stop, None)
            await trio.to_thread.run_sync(threads.shutdown)
