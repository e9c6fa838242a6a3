"""Turns each way of ending early into a message and an exit code."""

import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import typer

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError, Error
from mgx_bisect.text import plain

_INTERRUPTED = 130


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(*args: Any, **options: Any) -> None:
        def leave(message: str, code: int) -> NoReturn:
            print(plain(message), file=sys.stderr)
            if options.get("as_json"):
                print(json.dumps({"error": message, "exit_code": code}))
            raise typer.Exit(code)

        try:
            command(*args, **options)
        except Error as error:
            leave(f"Error: {error}", error.exit_code)
        except (BrokenPipeError, typer.Exit, typer.Abort, typer.BadParameter):
            raise
        except OSError as error:
            remedy = "Check the disk and the permissions, or set MGX_BISECT_HOME to another folder."
            leave(f"Error: {error}\n{remedy}", BrokenEnvironmentError.exit_code)
        except KeyboardInterrupt:
            leave("Interrupted. The same command goes on from where it stopped.", _INTERRUPTED)
        except Exception as error:
            if str(error).startswith("Could not determine home directory"):
                leave(
                    "Error: a path starts with ~ and the name of no user.", BadInputError.exit_code
                )
            if os.environ.get("MGX_BISECT_DEBUG"):
                raise
            # Python's own exit code, 1, would read as a search that found no culprit.
            advice = "Please report it, with what MGX_BISECT_DEBUG=1 prints."
            leave(
                f"Error: a bug in mgx-bisect: {error!r}\n{advice}", BrokenEnvironmentError.exit_code
            )

    return guarded
