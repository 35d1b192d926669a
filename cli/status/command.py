"""`subframes status`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Exit, Option

from subframes.errors import RunError
from subframes.pipeline.status import find_graphs

_REFRESH_SECONDS = 1.0


def status(
    graph: Annotated[
        str | None, Argument(help="A graph's config, or the name of its run; all that run if left out.")
    ] = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Refresh each second, until Ctrl-C.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each graph.")] = False,
) -> None:
    """Show a running graph: each node's rate, latency, queue and drops.

    The exit status is 1 if none runs, or one is not healthy.
    """
    import json
    import time
    from contextlib import suppress

    from rich.live import Live

    from subframes.cli.common.console import results
    from subframes.cli.status.table import draw

    def show() -> bool:
        found, obstacles = find_graphs(graph)
        if not found and not watch:
            raise RunError("; ".join(obstacles) or f"{f'{graph} is not' if graph else 'no graph is'} running")
        if as_json:
            print("".join(f"{json.dumps(status)}\n" for status in found), end="", flush=True)
        elif live.is_started:
            live.update(draw(found, obstacles), refresh=True)
        else:
            results.print(draw(found, obstacles))
        return all(status["healthy"] for status in found)

    live = Live(console=results, auto_refresh=False)
    if not watch:
        raise Exit(0 if show() else 1)
    with suppress(KeyboardInterrupt):
        try:
            if results.is_terminal and not as_json:
                live.start()
            while True:
                show()
                time.sleep(_REFRESH_SECONDS)
        finally:
            live.stop()
