"""How the outcome of a case changed over time, and which of those changes is to blame."""
