"""One result, in each of the forms that people and programs read."""
