"""The web UI: static files that draw the admin API."""
