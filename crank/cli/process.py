"""Process-wide set-up, which only the long-running commands may do."""

import ctypes
import gc
import logging
import platform
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import click
import trio

from crank.cli.common import CommandT
from crank.observability.logs import JsonFormatter, TextFormatter
from crank.server.descriptors import raise_descriptor_limit
from crank.server.listening import DEFAULT_PORT

_LEVELS = ("debug", "info", "warning", "error")
# Young collections are the costly ones when many sessions are alive; the default is 700.
_YOUNG_OBJECTS = 50_000
_M_ARENA_MAX = -8  # of glibc's mallopt


def port_option(command: CommandT) -> CommandT:
    """Add `--port`, passed as `port: int`."""
    return click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=DEFAULT_PORT,
        show_default=True,
        help="0 takes any free port.",
    )(command)


def log_level_option(command: CommandT) -> CommandT:
    """Add `--log-level`, passed as `log_level: str`."""
    return click.option(
        "--log-level",
        type=click.Choice(_LEVELS, case_sensitive=False),
        default="info",
        show_default=True,
        help="The least that is logged, to stderr.",
    )(command)


def log_format_option(command: CommandT) -> CommandT:
    """Add `--log-format`, passed as `log_format: str`."""
    return click.option(
        "--log-format",
        type=click.Choice(("text", "json"), case_sensitive=False),
        default="text",
        show_default=True,
        help="`json` logs one object to a line.",
    )(command)


def prepare_process(log_level: str, log_format: str = "text") -> None:
    """Log to stderr, allow as many open files as the system does, and keep memory compact."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # Libraries stay at warnings: below that, they log URLs and headers that may hold credentials.
    logging.basicConfig(
        handlers=[handler],
        level=logging.ERROR if log_level == "error" else logging.WARNING,
    )
    logging.getLogger("crank").setLevel(log_level.upper())
    raise_descriptor_limit()
    _share_one_heap()


def _share_one_heap() -> None:
    """glibc gives each thread a heap of its own, and each grows to the most that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def tune_collector() -> None:
    """Once start-up is over, stop the garbage collector from walking what it made."""
    gc.collect()
    gc.freeze()
    # Young collections are rare now, so older ones follow them closely: a replaced upstream's
    # compiled description is large, and waits for one.
    gc.set_threshold(_YOUNG_OBJECTS, 4, 4)


@contextmanager
def stop_signals() -> Iterator[AsyncIterator[int]]:
    """Receive SIGTERM and SIGINT instead of dying of them."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        yield signals


async def cancel_on_interrupt(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
    """Hurry on Ctrl-C. Not on SIGTERM, which a worker may get from both its parent and init."""
    async for number in signals:
        if number == signal.SIGINT:
            scope.cancel()
