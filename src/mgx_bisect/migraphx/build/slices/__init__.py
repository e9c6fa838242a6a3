"""Builds only the sources of MIGraphX that one case needs."""
