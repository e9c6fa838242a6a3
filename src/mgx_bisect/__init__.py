"""Finds the commit that broke MIGraphX."""
