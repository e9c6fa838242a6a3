"""`status`."""

import gc

from mgx_bisect.cli import options


def status(as_json: options.Json = False) -> None:
    """Show where each swept case stands, and what the last sweep found."""
    gc.disable()  # it would only slow the loading of thousands of objects that all stay in use
    from mgx_bisect.home import Home
    from mgx_bisect.reports.privacy import Censor
    from mgx_bisect.store import Store

    board = Censor().model(Store(Home.find()).board())
    if as_json:
        print(board.model_dump_json(indent=2))
        return
    from rich.console import Console

    from mgx_bisect.sweep import terminal

    terminal.show(board, Console(highlight=False))
