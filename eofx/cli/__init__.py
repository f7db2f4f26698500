"""The command line. It imports the analysis only once a command runs, so that help is instant."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from eofx.cli.commands import app
from eofx.cli.outputs import complain
from eofx.errors import InputError

_FAILED = 1
_FAULTY_ARGUMENTS = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command; an error is one line on standard error and a non-zero status."""
    if arguments is None:
        arguments = sys.argv[1:]
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = app(list(arguments) or ["--help"], prog_name="eofx", standalone_mode=False)
        except KeyboardInterrupt:
            return _INTERRUPTED
        except InputError as error:
            complain("error", error.for_command_line())
            return _FAILED
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            complain("error", error)
            return _FAILED
        except Exception as error:
            # The class of typer's usage errors is public only in some of its versions.
            if not hasattr(error, "format_message"):
                raise
            complain("error", f"{error.format_message()} See eofx --help.")
            return _FAULTY_ARGUMENTS
    return status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    complain("warning", message)
