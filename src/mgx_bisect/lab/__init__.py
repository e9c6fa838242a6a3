"""One probe: build a commit, replay a case on it, and store what was seen."""
