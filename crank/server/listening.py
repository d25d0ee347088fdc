"""The gateway's listening socket."""

import errno
import os
import socket
from ipaddress import ip_address

from attrs import frozen

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8700
_BACKLOG = 2048


class CannotListen(Exception):
    """The address cannot be served. The message says what to do."""


@frozen
class Address:
    """A host as it was given, and what it resolved to."""

    host: str
    ip: str

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach it."""
        return ip_address(self.ip).is_loopback

    def listen(self, port: int) -> socket.socket:
        """Bind and listen. Port 0 takes any free one."""
        family = socket.AF_INET6 if ":" in self.ip else socket.AF_INET
        both_families = self.ip == "::" and socket.has_dualstack_ipv6()
        try:
            return socket.create_server(
                (self.ip, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both_families
            )
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise CannotListen(
                    f"Port {port} on {self.host} is in use. "
                    "Stop what is using it, or choose another with --port."
                ) from None
            raise CannotListen(
                f"Cannot listen on {self.host}, port {port}: {os.strerror(error.errno or 0)}. "
                "Check --host and --port."
            ) from None

    def url(self, listening: socket.socket, scheme: str = "http") -> str:
        """Return a URL by which this machine reaches the socket."""
        host = DEFAULT_HOST if self.ip == "0.0.0.0" else "::1" if self.ip == "::" else self.host
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"


def resolve(host: str) -> Address:
    """Look a host up, preferring IPv4. This blocks, for a name."""
    host = host.strip("[]")
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise CannotListen(f"The host {host!r} is unknown. Check --host.") from None
    return Address(host, str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0]))
