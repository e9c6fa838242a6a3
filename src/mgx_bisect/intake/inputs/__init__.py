"""Drafts cases from what MIGraphX's users report."""
