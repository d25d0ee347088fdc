"""The workspace: its model, and reading, checking and describing it."""
