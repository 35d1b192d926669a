"""`subframes graph`."""

from typing import Annotated, Literal

from typer import Option

from subframes.cli.options import ConfigArgument, SetOption
from subframes.cli.run import HostOption


def graph(
    config: ConfigArgument,
    style: Annotated[Literal["text", "mermaid", "dot"], Option("--format", help="How to draw it.")] = "text",
    overrides: SetOption = None,
    host: HostOption = None,
) -> None:
    """Draw a graph, with the shape and queue of each link."""
    from subframes.nodes.catalogue import load_graph
    from subframes.pipeline import drawing

    draw = {"text": drawing.as_text, "mermaid": drawing.as_mermaid, "dot": drawing.as_dot}[style]
    print(draw(load_graph(config, overrides or (), host)))
