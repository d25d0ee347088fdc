"""The process's limit on open files, which every connection counts against."""

import sys
from contextlib import suppress

# Some systems allow a billion, and programs that Crank starts may walk them all.
_ENOUGH = 262_144

if sys.platform == "win32":

    def raise_descriptor_limit() -> None:
        """Do nothing: sockets have no such limit here."""

    def _soft_limit() -> int:
        return _ENOUGH

else:
    import resource

    def raise_descriptor_limit() -> None:
        """Raise the soft limit, often 1,024, as far as is allowed and useful."""
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports no hard limit, yet may refuse more than the second figure.
        for wanted in (_ENOUGH, 10_240):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if allowed > _soft_limit():
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))

    def _soft_limit() -> int:
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return _ENOUGH if soft == resource.RLIM_INFINITY else soft


def connection_limit() -> int:
    """Return how many clients may connect. The other half is for upstreams and the store."""
    return _soft_limit() // 2
