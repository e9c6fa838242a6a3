"""The search: pure functions from a history and its observations to probes or an answer."""
