"""The cameras of a recording, in which a reload may have changed the mask or the levels on the way."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.recordings.raw.event_list import local_time
from subframes.imaging.recordings.raw.index import Catalog, Head, as_input_errors
from subframes.imaging.recordings.raw.stored_camera import camera_in


class RecordedCameras:
    """Segments that have the same camera get the same object, which is read when it is first asked for."""

    def __init__(self, catalog: Catalog, heads: list[Head], given: Camera | Mapping[str, Any]) -> None:
        """`given` is a whole camera, or keys that override the recorded ones."""
        self._catalog, self._given = catalog, given
        self._changes = [next(group) for _, group in groupby(heads, lambda head: head.camera_key)]
        self._by_stored_key: dict[str, Camera] = {}
        self._by_key: dict[str, Camera] = {}

    def of(self, head: Head) -> Camera:
        if head.camera_key not in self._by_stored_key:
            if (key := self._key_of(head)) not in self._by_key:
                with as_input_errors(self._catalog.folder), self._catalog.open(head) as segment:
                    camera = (
                        self._given if isinstance(self._given, Camera) else camera_in(segment, self._given)
                    )
                camera.check_measurement_shape(segment.shape, f"each measurement in {segment.path}")
                self._by_key[key] = camera
            self._by_stored_key[head.camera_key] = self._by_key[key]
        return self._by_stored_key[head.camera_key]

    def distinct(self) -> list[Camera]:
        return list({self._key_of(head): self.of(head) for head in self._changes}.values())

    def require_one(self) -> None:
        """Raises InputError, which says when, if the camera changes at all."""
        self._refuse_change(self._key_of, "the camera changes")

    def require_one_layout(self) -> None:
        """Raises InputError, which says when, if the cameras' frames do not fit into one file."""
        self._refuse_change(self._layout_of, "the frames' size, type or number of subframes changes")

    def _key_of(self, head: Head) -> str:
        """Text that is equal for two segments if they have the same camera, once the given keys apply."""
        settings, mask, *layout = json.loads(head.camera_key)
        if isinstance(self._given, Camera):
            return json.dumps(layout)
        own = {key: value for key, value in settings.items() if key not in self._given}
        return json.dumps([own, "mask" in self._given or mask, layout])

    def _layout_of(self, head: Head) -> object:
        camera = self.of(head)
        return json.loads(head.camera_key)[2:], camera.subframes, bool(camera.bayer)

    def _refuse_change(self, aspect: Callable[[Head], object], what: str) -> None:
        for head in self._changes[1:]:
            if aspect(head) != aspect(self._changes[0]):
                moment = local_time(head.host_ns or 0).strftime("%Y-%m-%d %H:%M:%S")
                place = self._catalog.folder / head.file_name
                raise InputError(f"{place}: {what} here, at {moment}; choose a time before or after")
