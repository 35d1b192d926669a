"""`subframes graph`."""

from typing import Annotated, Literal

from typer import Option

from subframes.cli.common.options import ConfigArgument, SetOption
from subframes.cli.run import HostOption


def graph(
    config: ConfigArgument,
    style: Annotated[Literal["text", "mermaid", "dot"], Option("--format", help="How to draw it.")] = "text",
    overrides: SetOption = None,
    host: HostOption = None,
) -> None:
    """Draw a graph, with the shape and queue of each link."""
    from subframes.nodes.loader import load_graph
    from subframes.pipeline.graph import draw

    render = {"text": draw.as_text, "mermaid": draw.as_mermaid, "dot": draw.as_dot}[style]
    print(render(load_graph(config, overrides or (), host)))
