"""Green means right."""

import os
import signal

from helpers import running, wait_for, write_config

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}


def test_each_kind_of_trouble_shows_in_the_status_and_the_log_until_it_is_over(folder):
    nodes = {
        "source": SOURCE | {"pause": "pause", "silence_seconds": 0.5},
        "raw": {"type": "record.raw", "input": "source", "directory": "raw"},
        "moody": {"type": "probes:Moody", "input": "source", "mood": "mood"},
    }
    with running("run", write_config(folder, nodes), cwd=folder) as run:

        def problem(node):
            return run.snapshot()["nodes"][node]["problem"] or ""

        def shows(node, words):
            wait_for(lambda: words in problem(node) and not run.snapshot()["healthy"])
            wait_for(
                lambda: any(words in x["problem"] and x["node"] == node for x in run.events("unhealthy"))
            )

        def set_mood(mood):
            (folder / "mood.new").write_text(mood)
            (folder / "mood.new").rename(folder / "mood")

        wait_for(lambda: run.snapshot()["nodes"]["moody"]["processed"] > 3)
        (folder / "pause").touch()
        shows("source", "has captured nothing")
        set_mood("complain")  # No message comes, so this is the work of `tick`.
        shows("moody", "too loud")
        assert problem("moody") == "too hot; too loud"
        set_mood("calm down")
        wait_for(lambda: problem("moody") == "too loud")
        (folder / "pause").unlink()

        set_mood("stall")
        os.kill(run.pid_of("raw"), signal.SIGSTOP)
        shows("raw", "has been stalled")
        os.kill(run.pid_of("raw"), signal.SIGCONT)
        shows("moody", "has been stalled")
        assert run.snapshot()["nodes"]["moody"]["busy_for"] > 2

        set_mood("lose a thread")
        cause = run.wait_for_event("node failed")["cause"]
        assert "its thread `helper` has died: ran out of memory" in cause
        wait_for(lambda: run.events("node started") and run.snapshot()["healthy"])

        os.kill(run.pid_of("source"), signal.SIGKILL)
        shows("raw", "in the last minute, at source")
        run.stop()
    assert "Traceback" not in run.log_path.read_text()
