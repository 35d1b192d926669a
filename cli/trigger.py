"""`subframes trigger`."""

from typing import Annotated

from typer import Argument

from subframes.errors import InputError, RunError


def trigger(
    graph: Annotated[
        str | None,
        Argument(
            metavar="[CONFIG]", help="A graph's config, or the name of its run, if several are running."
        ),
    ] = None,
) -> None:
    """Fire a running graph's trigger, so that what is happening now becomes an event."""
    from subframes.pipeline.status import find_graphs, fire_trigger

    found, obstacles = find_graphs(graph)
    if not found:
        raise RunError("; ".join(obstacles) or f"{f'{graph} is not' if graph else 'no graph is'} running")
    able = [status for status in found if any(node["takes_trigger"] for node in status["nodes"].values())]
    if not able:
        raise RunError(f"{', '.join(status['config'] for status in found)} has no `trigger` node")
    if len(able) > 1 and not graph:
        raise InputError(f"several graphs are running; name one of: {', '.join(x['config'] for x in able)}")
    for status in able:
        print(f"Triggered {', '.join(fire_trigger(status['run']))} in {status['config']}")
