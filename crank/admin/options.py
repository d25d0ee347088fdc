"""How a gateway is administered."""

from attrs import frozen

from crank.admin.token import AdminToken


@frozen
class AdminOptions:
    """Decided when the gateway starts, and not by its workspace, which an admin can edit."""

    token: AdminToken
    read_only_config: bool = False
