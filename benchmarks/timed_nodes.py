"""The built-in nodes, as `timed_nodes:record_video` and so on, each leaving its CPU time in a file.

Unlike the time on the wall, that does not grow with the other nodes' load. It includes the links.
"""

import time
from pathlib import Path
from pkgutil import resolve_name

from subframes.nodes.loader import BUILT_IN


def _timed(path: str) -> type:
    class Timed(resolve_name(path)):
        def start(self):
            super().start()
            self.began = time.process_time()

        def read(self):
            """A source prepares its first measurement in `start`, so its clock starts after that one."""
            captures = super().read()
            yield next(captures)
            self.began = time.process_time()
            yield from captures

        def finish(self):
            super().finish()
            Path(f"{self.context.name}.seconds").write_text(repr(time.process_time() - self.began))

    return Timed


globals().update(
    {name.replace(".", "_"): _timed(path) for name, path in BUILT_IN.items() if name != "preview"}
)
