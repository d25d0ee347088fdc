"""Process-wide set-up, which only the long-running commands may do."""

import ctypes
import gc
import logging
import platform
import sys
from contextlib import suppress

import click

from crank.bounds import descriptor_limit
from crank.observability.logs import JsonFormatter, TextFormatter
from crank.server.listening import DEFAULT_PORT

# Few of a request's objects then live through a collection. The default is 700.
YOUNG_OBJECTS = 50_000
_M_ARENA_MAX = -8  # of glibc's mallopt
# Some systems allow a billion, and programs that Crank starts may iterate over them all.
_ENOUGH_DESCRIPTORS = 262_144

port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 takes any free port.",
)
log_level_option = click.option(
    "--log-level",
    type=click.Choice(("debug", "info", "warning", "error"), case_sensitive=False),
    default="info",
    show_default=True,
    help="The least that is logged, to stderr.",
)
log_format_option = click.option(
    "--log-format",
    type=click.Choice(("text", "json"), case_sensitive=False),
    default="text",
    show_default=True,
    help="`json` logs one object to a line.",
)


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


def raise_descriptor_limit() -> None:
    """Raise the soft limit on open files, often 1,024, as far as is allowed and useful."""
    if sys.platform == "win32":  # sockets have no such limit there
        return
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet may refuse more than the second figure.
    for wanted in (_ENOUGH_DESCRIPTORS, 10_240):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if allowed > descriptor_limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _share_one_heap() -> None:
    """glibc gives each thread a heap of its own, and each grows to the most that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def tune_collector() -> None:
    """Once start-up is over, stop the garbage collector from walking what it made."""
    gc.collect(1)  # a full collection would take a tenth of the start, and find next to nothing
    gc.freeze()
    # Young collections are rare now, so older ones follow them closely: a replaced upstream's
    # compiled description is large, and waits for one.
    gc.set_threshold(YOUNG_OBJECTS, 4, 4)
