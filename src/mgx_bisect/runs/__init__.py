"""From what the user asked to a stored result."""
