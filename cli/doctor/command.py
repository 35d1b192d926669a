"""`subframes doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from subframes.cli.common.options import SetOption
from subframes.cli.run import HostOption
from subframes.errors import InputError, no_such_file


def doctor(
    config: Annotated[
        Path | None, Argument(help="A graph to try on this machine.", show_default=False)
    ] = None,
    overrides: SetOption = None,
    host: HostOption = None,
    seconds: Annotated[float, Option(min=0.5, max=3600, help="How long to try the graph.")] = 5,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check this machine, and whether it keeps up with a config.

    It opens the config's camera, and runs its graph into temporary folders.
    The exit status is 1 if a check fails.
    """
    import json
    import math
    import signal

    from subframes.cli.doctor.finding import Finding, print_finding
    from subframes.cli.doctor.packages import check_packages

    if (overrides or host) and not config:
        raise InputError("--set and --host need a config")
    if math.isnan(seconds):
        raise InputError("--seconds: should be a number")
    if config and not config.is_file():
        raise no_such_file(config)

    def checks() -> Iterator[Finding]:
        yield check_packages()
        # Only now, so that a clash which breaks this import has been named.
        from subframes.cli.doctor.run_checks import examine

        yield from examine(config, overrides or [], host, seconds)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the temporary folders go.
    findings = []
    for finding in checks():
        findings.append(finding)
        if not as_json:
            print_finding(finding)
    has_failed = any(finding.level == "fail" for finding in findings)
    if as_json:
        print(json.dumps({"ok": not has_failed, "findings": [finding.as_json() for finding in findings]}))
    raise Exit(int(has_failed))
