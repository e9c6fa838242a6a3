"""Where bug reports and their files come from."""
