"""`subframes service`."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from subframes.cli.common.options import ConfigArgument, OverwriteOption
from subframes.cli.run import HostOption
from subframes.errors import InputError, RunError

if TYPE_CHECKING:
    from subframes.pipeline.graph.model import Graph

_USER = "subframes"
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def service(
    config: ConfigArgument,
    name: Annotated[str | None, Option(help="Names the unit; the config's name if left out.")] = None,
    root: Annotated[Path | None, Option(help="Only write the files, under this folder.")] = None,
    overwrite: OverwriteOption = False,
    host: HostOption = None,
) -> None:
    """Install a graph as the systemd service `subframes@NAME`, and start it. Run it as root."""
    from importlib.resources import files

    from subframes.imaging.files.atomic import check_writable
    from subframes.nodes.loader import load_graph

    name, config = name or config.stem, config.absolute()
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"`{name}` cannot name a unit; pass --name with letters, digits, `_` and `-`")
    graph = load_graph(config, host=host, to_run=True)
    folders = sorted(graph.written_folders)
    keys = [graph.hosts.key_file(graph.host)] if graph.hosts and graph.host else []
    if root is None:
        if os.geteuid():
            raise InputError("only root can install a service; run this with sudo, or pass --root")
        _check_service_can_reach(
            config, Path(sys.executable), Path(sys.executable).resolve(), *folders, *keys
        )
    units, shipped = (root or Path("/")) / "etc/systemd/system", files("subframes.systemd")
    drop_in = units / f"subframes@{name}.service.d/graph.conf"
    check_writable(drop_in, overwrite)
    contents = {
        units / "subframes@.service": shipped.joinpath("subframes@.service").read_text(),
        units.parents[1] / "sysusers.d/subframes.conf": shipped.joinpath("subframes.conf").read_text(),
        drop_in: _drop_in(config, graph),
    }
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if overwrite or not path.exists():
            path.write_text(text)
    if root:
        print(f"Wrote subframes@{name} under {root}")
        return
    _start(f"subframes@{name}", folders, keys)
    print(f"Installed subframes@{name}. Follow it with: journalctl -fu subframes@{name}")


def _check_service_can_reach(*paths: Path) -> None:
    for path in paths:
        if any(path.is_relative_to(hidden) for hidden in _HIDDEN):
            raise InputError(
                f"{path}: the service cannot see home or temporary folders; use /opt, /etc or /srv"
            )


def _drop_in(config: Path, graph: Graph) -> str:
    from subframes.imaging.devices.genicam import USB_LIMIT

    # In a command's arguments `$` starts a variable, too.
    program, argument = f"{_quoted(Path(sys.executable))} -m subframes", _quoted(config).replace("$", "$$")
    argument += f" --host {graph.host}" if graph.host else ""
    # Raw recording must start even if the disk or folder of another recorder is missing.
    raw = {folder for plan in graph.nodes.values() if plan.is_raw_recorder for folder in plan.written_folders}
    needed = sorted(raw or graph.written_folders)
    lines = ["[Unit]", *(f"RequiresMountsFor={_quoted(folder)}" for folder in needed), "", "[Service]"]
    if any(plan.type == "capture.genicam" for plan in graph.nodes.values()):
        lines += [
            "# Linux's default of 16 MB is too little for the buffers of a USB3 Vision camera.",
            f'ExecStartPre=-+/bin/sh -c "grep -qsx 16 {USB_LIMIT} && echo 1000 >{USB_LIMIT}"',
        ]
    lines += ["ExecStart=", f"ExecStart={program} run {argument}"]
    lines += [
        "ExecReload=",
        "ExecReload=/bin/kill -HUP $MAINPID",
        f"ExecReload={program} validate {argument}",
    ]
    for folder in sorted(graph.written_folders):
        lines.append(f"ReadWritePaths={_quoted(folder, prefix='' if folder in needed else '-')}")
    return "\n".join([*lines, ""])


def _quoted(path: Path, prefix: str = "") -> str:
    if not str(path).isprintable() or re.search(r'["\\]', str(path)):
        raise InputError(
            f"{str(path)!r}: a unit takes no quotes, backslashes or control characters in a path"
        )
    return '"' + prefix + str(path).replace("%", "%%") + '"'


def _start(unit: str, folders: list[Path], keys: list[Path]) -> None:
    _call("systemd-sysusers")
    for key in keys:
        shutil.chown(key, group=_USER)
        key.chmod(0o640)
    for folder in folders:
        if not folder.exists():
            folder.mkdir(parents=True)
            shutil.chown(folder, _USER, _USER)
        elif folder.owner() != _USER:
            raise InputError(
                f"{folder} belongs to {folder.owner()}; chown -R it to {_USER}, and pass --overwrite"
            )
    _call("systemctl", "daemon-reload")
    _call("systemctl", "enable", unit)
    # `enable --now` would leave a running unit as it is, without its new folders.
    _call("systemctl", "restart", unit, hint=f"; it is installed, and `journalctl -eu {unit}` says why")


def _call(*command: str, hint: str = "") -> None:
    if subprocess.run(command).returncode:
        raise RunError(f"`{' '.join(command)}` failed{hint}")
