"""Run-time state in SQL: sessions, jobs, cut results, usage, and who holds what."""
