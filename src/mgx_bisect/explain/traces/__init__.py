"""The programs that MIGraphX prints after each pass."""
