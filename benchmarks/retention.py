"""What a large archive costs: retention with a month of segments, and `fill` at two sizes.

Usage: python benchmarks/retention.py retention|fill
"""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
from yardsticks import Report

from subframes import Camera, make_mask
from subframes.imaging.batch.fill import Filler
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.sidecar import Sidecar, read_sidecar, sidecar_path
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.recordings.events import Event
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.index import describe_segment, segment_names
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.segment_writer import SegmentWriter
from subframes.imaging.recordings.raw.stored_camera import store_camera
from subframes.imaging.recordings.video.gaps import VideoFolder
from subframes.imaging.solvers.settings import SolverSettings

CAMERA = Camera(make_mask((4, 16, 16)))
STORED = store_camera(CAMERA, "uint16")
ABOUT = {"run": "run", "node": "raw"}
PIXELS = CAMERA.forward(np.full((4, 16, 16), 100.0)).astype(np.uint16)


def measurement(sequence: int) -> Measurement:
    return Measurement(sequence, time.time_ns(), time.monotonic_ns(), None, {}, PIXELS)


def write_archive(path: Path, segments: int) -> None:
    """Each segment holds one measurement, since only their number matters here."""
    folder = RecordingFolder(path, describe_segment)
    folder.lock()
    description = {**ABOUT, **STORED.description, **folder.stamp()}
    with patch("os.fsync"):
        for first in range(segments):
            name = f"{first + 1:06d}-20270101T000000Z.mcap"
            segment = SegmentWriter(path / name, description | {"name": name, "first": first}, STORED.arrays)
            segment.write(measurement(first))
            segment.finish()
    folder.release()


def retention(report: Report, path: Path, segments: int = 43_200, seconds: int = 30) -> None:
    """All three limits are set, and the folder is at its `max_size`, so each new segment deletes one."""
    write_archive(path, segments)
    with patch("os.fsync"):
        for first in range(0, 1000, 2):
            Event(run="run", first=first, end=first + 1, cause="motion").save(path)
    size = sum(file.stat().st_size for file in path.glob("*.mcap"))
    limits = {"max_size": f"{size - 1}B", "max_age": "30d", "min_free": "1MB"}
    recorder = RawRecorder(
        RecordingFolder(path, describe_segment), RawSettings(segment_length=0.1, **limits), STORED, ABOUT
    )
    began = time.process_time()
    recorder.prepare()
    report.add("CPU time until it can record", f"{time.process_time() - began:.2f} s")
    recorder.wait_for_retention()
    report.add("CPU time of the first pass, in the background", f"{time.process_time() - began:.2f} s")
    time.sleep(2)
    began, cpu = time.monotonic(), time.process_time()
    for sequence in range(segments, segments + seconds):
        assert recorder.write(measurement(sequence))
        time.sleep(1)
    share = 100 * (time.process_time() - cpu) / (time.monotonic() - began)
    recorder.close()
    report.add("the whole recorder, with a new segment every 3 s", f"{share:.2f}% of a core", "2%", share < 2)
    report.add("segments deleted", str(segments + seconds // 3 - len(segment_names(path))))
    given_up = recorder.retention.events_given_up
    report.add("events given up", str(given_up), "0", given_up == 0)


def fill_seconds(path: Path, videos: int) -> float:
    """Each video has two measurements, and every 25th lacks its second."""
    write_archive(path / "raw", 2 * videos)
    (path / "video").mkdir()
    settings = VideoSettings()
    about = {"kind": "subframes", "run": "run", "frames_per_measurement": 4, "video": settings.model_dump()}
    with closing(FrameFile(path / "x.mp4", CAMERA.size, about | CAMERA.timing, video=settings)) as file:
        file.append(np.zeros((8, *CAMERA.size), np.uint8), 0, {})
    content, description = file.path.read_bytes(), read_sidecar(sidecar_path(file.path))[0]
    for number in range(videos):
        (video := path / f"video/{number + 1:06d}.mp4").write_bytes(content)
        with closing(Sidecar(sidecar_path(video), **description, name=video.name)) as sidecar:
            sidecar.measurement(2 * number, 0, {})
            if number % 25:
                sidecar.measurement(2 * number + 1, 4, {})
            else:
                sidecar.gap(2 * number + 1, 1, "solve")
    began = time.process_time()
    filler = Filler(path / "raw", SolverSettings(method="gap-tv", steps=1, threads=1, check_mask=False))
    with closing(filler), closing(VideoFolder(path / "video")) as folder:
        added = sum(filler.fill(folder, segment, lambda: None) for segment in folder.segments_with_gaps())
    assert added == videos // 25
    return time.process_time() - began


def fill(report: Report, path: Path) -> None:
    _, small, large = (fill_seconds(path / str(videos), videos) for videos in (25, 500, 5000))
    report.add("500 videos and 1,000 raw segments", f"{small:.2f} s of CPU time")
    report.add("5,000 videos and 10,000 raw segments", f"{large:.2f} s of CPU time")
    report.add("ratio, for ten times the archive", f"{large / small:.1f}", "about 10", large < 13 * small)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["retention", "fill"])
    with tempfile.TemporaryDirectory() as name:
        if parser.parse_args().test == "retention":
            retention(report := Report("43,200 segments and 500 pending events"), Path(name))
        else:
            fill(report := Report("`fill`, with a gap in every 25th video"), Path(name))
    sys.exit(report.show())
