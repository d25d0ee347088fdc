"""The runtime: one runner over a table of tools, with the actors and the store behind it."""
