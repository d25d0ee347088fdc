"""From an API's description to a file of operations in a workspace."""
