"""`subframes validate`."""

from subframes.cli.options import ConfigArgument, SetOption


def validate(config: ConfigArgument, overrides: SetOption = None) -> None:
    """Check a config: its keys, files, shapes, model and memory. Nothing is started or written."""
    from subframes.nodes.catalogue import load_graph

    graph = load_graph(config, overrides or ())
    megabytes = sum(graph.shared_bytes().values()) / 1e6
    print(f"{config} is valid: {len(graph.nodes)} nodes, {megabytes:.0f} MB of queues.")
