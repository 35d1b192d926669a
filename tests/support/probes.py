"""Nodes as a user would write them, for putting the engine to work."""

import itertools
import json
import os
import threading
import time
from typing import Literal

import numpy as np

from subframes import Node, Observer, Params, Source
from subframes.logs import log
from subframes.nodes.trigger.node import Trigger
from subframes.pipeline.status import read_status
from subframes.pipeline.streams import Capture, Spec
from subframes.settings import ConfigPath


class Counter(Source):
    """Each message is filled with its sequence number."""

    class Params(Params):
        count: int | None = None
        live: bool = False
        interval: float = 0
        skip: tuple[int, ...] = ()
        shape: tuple[int, ...] = (256, 256)
        kind: str = "numbers"
        pause: ConfigPath | None = None
        """It captures nothing while this file exists."""

    @property
    def live(self):
        return self.params.live

    def describe(self):
        rate = 1 / self.params.interval if self.params.interval else None
        return Spec(self.params.kind, self.params.shape, "float32", length=self.params.count, rate=rate)

    def read(self):
        for number in itertools.islice(itertools.count(), self.params.count):
            self.wait(self.params.interval)
            while self.params.pause and self.params.pause.exists():
                self.wait(0.01)
            if number not in self.params.skip:
                yield Capture(
                    np.full(self.params.shape, number, np.float32), number, notes={"origin": "counter"}
                )


class Talkative(Counter):
    """Logs a line and shows a new figure for each message."""

    def read(self):
        for capture in super().read():
            log.info("captured", sequence=capture.sequence)
            self.outputs.show(sequence=capture.sequence)
            yield capture


class Sensor(Counter):
    """Like a real camera, it brings the config's mask and levels without using them."""

    depends_on_meta = False

    def describe(self):
        from subframes.imaging.files.camera_file import camera_for
        from subframes.nodes.specs import camera_meta

        return super().describe().replace(meta=camera_meta(camera_for(None, self.context.config["camera"])))


class Probe(Node):
    """Writes a JSON line for everything that happens to it. With `hold`, it sticks until that file exists."""

    class Params(Params):
        path: ConfigPath
        delay: float = 0
        hold: ConfigPath | None = None

    def describe(self):
        return None

    def start(self):
        self.file = self.params.path.open("a", buffering=1)

    def process(self, message, outputs):
        while self.params.hold and not self.params.hold.exists():
            time.sleep(0.01)
        time.sleep(self.params.delay)  # Before reading, so that a slot reused too soon would show.
        data = message.data
        self.note(
            **message.header._asdict(),
            input=message.input,
            shape=data.shape,
            dtype=data.dtype.name,
            writable=data.flags.writeable,
            low=float(data.min()),
            high=float(data.max()),
            pid=os.getpid(),
        )

    def skip(self, gap):
        self.note(gap=gap.first, length=gap.length, place=gap.dropped_at)

    def finish(self):
        self.note(finished=True)

    def close(self):
        self.note(closed=True)

    def note(self, **values):
        self.file.write(json.dumps(values) + "\n")


class PairProbe(Probe):
    input_names = ("left", "right")


class Watcher(Observer, Probe):
    """Asks for its inputs, from a thread, whenever the file `wish` appears. Shows what it knows."""

    class Params(Probe.Params):
        wish: ConfigPath

    input_names = ("left", "right")

    def start(self):
        super().start()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            if self.params.wish.exists():
                self.params.wish.unlink()
                self.outputs.show(nodes=len(read_status(self.context.run)["nodes"]), bad=float("nan"))
                for name in self.context.inputs:
                    self.ask(name)
            time.sleep(0.01)


class Add(Node):
    class Params(Params):
        amount: float = 1

    def describe(self):
        return {"main": self.input, "negated": self.input}

    def process(self, message, outputs):
        outputs.send(message.data + self.params.amount)
        with outputs.write("negated") as negated:
            np.negative(message.data, out=negated)


class Faulty(Node):
    class Params(Params):
        how: Literal["start", "hang at the start", "raise", "crash", "hang", "wrong_shape"]
        at: int = 3

    def start(self):
        if self.params.how == "start":
            raise ZeroDivisionError("at the start")
        if self.params.how == "hang at the start":
            time.sleep(1000)

    def process(self, message, outputs):
        if message.header.sequence != self.params.at:
            outputs.send(message.data)
        elif self.params.how == "raise":
            raise ZeroDivisionError("on purpose")
        elif self.params.how == "crash":
            os.kill(os.getpid(), 9)
        elif self.params.how == "hang":
            time.sleep(1000)
        else:
            outputs.send(message.data[0])


class NeedsFile(Node):
    class Params(Params):
        path: ConfigPath
        delay: float = 0

    def start(self):
        self.params.path.read_bytes()

    def process(self, message, outputs):
        time.sleep(self.params.delay)
        outputs.send(message.data)


class Moody(Node):
    """Does what the file `mood` says."""

    class Params(Params):
        mood: ConfigPath

    def describe(self):
        return None

    @property
    def mood(self):
        return self.params.mood.read_text() if self.params.mood.exists() else ""

    def tick(self):
        if self.mood == "complain":
            self.outputs.report("too hot", key="heat")
            self.outputs.report("too loud", key="noise")
        elif self.mood == "calm down":
            self.outputs.report(None, key="heat")

    def process(self, message, outputs):
        while self.mood == "stall":
            time.sleep(0.05)
        if self.mood == "lose a thread":
            self.params.mood.unlink()
            threading.Thread(target=np.empty, args=(2**59,), name="helper").start()


class Slow(Node):
    class Params(Params):
        delay: float

    drops_when_behind = True

    def process(self, message, outputs):
        time.sleep(self.params.delay)
        outputs.send(message.data)


class Overtaking(Node):
    """Finishes the first message only after the second, which takes another replica."""

    class Params(Params):
        marks: ConfigPath

    def process(self, message, outputs):
        sequence = message.header.sequence
        while sequence == 0 and not (self.params.marks / "1").exists():
            time.sleep(0.01)
        outputs.note(pid=os.getpid(), gpu=os.environ.get("CUDA_VISIBLE_DEVICES"))
        outputs.note(bulk="x" * 500_000 * (sequence < 3))  # More than a socket takes at once.
        time.sleep(0.002)
        outputs.send(message.data)
        (self.params.marks / str(sequence)).touch()


class TriggeredAtStart(Trigger):
    def start(self):
        super().start()
        self.on_trigger_signal()


class Incomplete(Node):
    pass
