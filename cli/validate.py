"""`subframes validate`."""

from subframes.cli.common.options import ConfigArgument, SetOption
from subframes.cli.run import HostOption


def validate(config: ConfigArgument, overrides: SetOption = None, host: HostOption = None) -> None:
    """Check a config: its keys, files, shapes, model and memory. Nothing is started or written."""
    from subframes.nodes.loader import load_graph

    graph = load_graph(config, overrides or (), host)
    megabytes = sum(graph.shared_bytes().values()) / 1e6
    where = f" for {graph.host}" if graph.host else ", with every host's files here" if graph.hosts else ""
    print(f"{config} is valid{where}: {len(graph.nodes)} nodes, {megabytes:.0f} MB of queues.")
    if graph.unplanned:
        print(f"Only the keys of these are checked until their stream comes: {', '.join(graph.unplanned)}.")
