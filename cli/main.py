"""The `subframes` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from subframes.errors import InputError, RunError

_COMMANDS = {
    "Graphs": ("demo", "init", "validate", "graph", "doctor", "run", "status", "trigger", "service"),
    "Recordings": ("events", "verify", "fill"),
    "Files": ("reconstruct", "simulate", "evaluate", "mask", "calibrate"),
    "Models": ("train", "export", "benchmark"),
}

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for panel, names in _COMMANDS.items():
    for name in names:
        app.command(rich_help_panel=panel)(getattr(import_module(f"subframes.cli.{name}"), name))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"subframes {version('subframes')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Turn a coded-exposure camera into a continuous high-speed camera."""


def main() -> None:
    # Our matrices are small; BLAS threads would only spin beside the solver's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from subframes.logs import show_logs

    show_logs()
    try:
        app(prog_name="subframes")
    except InputError as error:
        _fail(2, str(error))
    except MemoryError as error:
        _fail(1, f"out of memory{f' ({error})' if str(error) else ''}; use smaller frames or fewer threads")
    except (RunError, OSError) as error:
        _fail(1, str(error))


def _fail(status: int, message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
