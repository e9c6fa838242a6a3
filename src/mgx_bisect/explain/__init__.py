"""Says what a culprit changed."""
