"""The route table, a topic to a module."""
