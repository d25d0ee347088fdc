"""Process-wide set-up, which only the long-running commands may do."""

import gc
import logging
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
    """Log to stderr, and allow as many open files as the system does."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # Libraries stay at warnings: below that, they log URLs and headers that may hold credentials.
    logging.basicConfig(
        handlers=[handler],
        level=logging.ERROR if log_level == "error" else logging.WARNING,
    )
    logging.getLogger("crank").setLevel(log_level.upper())
    raise_descriptor_limit()


def tune_collector() -> None:
    """Once start-up is over, stop the garbage collector from walking what it made."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 20, 20)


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
