"""Chromium's DevTools protocol, free of I/O. No other module knows a method's or field's name."""
