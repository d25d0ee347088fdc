from tests.mcp.sample import folder, gateway, key, legacy, modern, upstream, workspace

__all__ = ["folder", "gateway", "key", "legacy", "modern", "upstream", "workspace"]
