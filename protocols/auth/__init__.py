"""Crank's own credentials for an upstream."""

from crank.protocols.auth.credentials import Credentials
from crank.protocols.auth.grant import Grant

__all__ = ["Credentials", "Grant"]
