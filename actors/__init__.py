"""Supervised actors for sessions and jobs. No network and no SQL: both arrive as protocols."""
