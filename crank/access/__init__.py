"""Who may call: keys, OAuth tokens, and limits on callers."""
