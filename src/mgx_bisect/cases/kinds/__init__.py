"""The kinds of case. `table.py` lists them by the name that `case.toml` gives them."""
