"""Finds, loads and exports case folders. Each kind of case is in `kinds/`."""
