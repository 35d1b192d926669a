"""Decides which segments go, and in which order."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from functools import cached_property

from subframes.imaging.recordings.retention.ages import Clock, ages_of
from subframes.imaging.recordings.retention.claims import GRACE_SECONDS, EventClaims
from subframes.imaging.recordings.retention.inventory import ClosedSegment, Inventory
from subframes.imaging.recordings.retention.settings import RetentionSettings

_READING_SECONDS = 0.02
_LEAST_SHARE_OF_PEAK = 0.5


class Retention:
    """Call `enforce` from one thread at a time."""

    def __init__(
        self,
        limits: RetentionSettings,
        inventory: Inventory,
        derived: Sequence[Inventory] = (),
        gives_way: bool = False,
    ) -> None:
        """`derived` are folders of video that was made from this one. For `min_free`, that goes first.

        A folder that `gives_way` is such video itself, so it may shrink to nothing as raw data grows.
        """
        self._gives_way = gives_way
        self._limits, self._inventory, self._derived = limits, inventory, derived
        self._clock = Clock()
        self._peak: int | None = None
        self.events_given_up = 0
        self.problem: str | None = None
        """Why the limits cannot be kept at present."""

    def enforce(self) -> None:
        """Deletes what the limits ask for. While they are kept, this costs little more than a listing."""
        limits, inventory = self._limits, self._inventory
        self.__dict__.pop("_claims", None)
        inventory.refresh()
        free = self._free()
        is_short = (limits.max_size and inventory.size() > limits.max_size) or free < (limits.min_free or 0)
        if is_short:
            inventory.read()
        elif limits.is_limited:
            inventory.read(_READING_SECONDS)
        if limits.max_age and inventory.is_complete:
            self._delete_old(limits.max_age, has_room=free > self._reserve())
        if limits.max_size and is_short:
            self._shrink(inventory.size() - limits.max_size, may_overrun=free > 2 * limits.max_size)
        if limits.min_free:
            self._make_room(limits.min_free)

    @cached_property
    def _claims(self) -> EventClaims:
        """Read at most once in each `enforce`, and only if something has to go."""
        return EventClaims(self._inventory.folder, self._inventory.segments)

    def _delete_old(self, max_age: float, has_room: bool) -> None:
        segments = self._inventory.segments
        grace = max(max_age, GRACE_SECONDS) if has_room else 0
        for segment, age in zip(list(segments), ages_of(segments, self._clock.now()), strict=True):
            if age <= max_age:
                break
            if age > max_age + grace or segment not in self._claims:
                self._delete(segment, "age")

    def _shrink(self, excess: float, may_overrun: bool = False) -> None:
        """Deletes at least that many bytes, but never the newest closed segment."""
        if excess <= 0:
            return
        spared = self._claims.spared(self._inventory.size() - excess, may_overrun)
        for segment in self._inventory.segments[:-1]:
            if excess <= 0:
                break
            if segment.name not in spared and self._delete(segment, "space"):
                excess -= segment.size

    def _make_room(self, min_free: float) -> None:
        """Something else may fill the disk, or `min_free` be out of reach. Neither wipes the folder."""
        inventory, free = self._inventory, self._free()
        self.problem = None
        if self._gives_way and min_free < shutil.disk_usage(inventory.folder).total:
            self._shrink(min_free - free)
        elif free < min_free:
            video = self._derived_video()
            spare = sum(segment.size for segment in inventory.segments[:-1])
            if self._peak is not None:
                spare = min(spare, max(0, inventory.size() - round(_LEAST_SHARE_OF_PEAK * self._peak)))
            wanted = min_free - free
            if wanted > spare + sum(segment.size for _, segment in video):
                self.problem = (
                    f"`min_free` cannot be met: {inventory.folder} has {free / 1e6:,.0f} MB free, and other "
                    "files take the rest; remove some, or lower `min_free`"
                )
                wanted = self._reserve() - free  # Only as much as lets the recording go on.
            for folder, segment in video:
                if wanted > 0 and folder.delete(segment, "space for the raw recording"):
                    wanted -= segment.size
            if not self.problem or self._peak is not None:
                self._shrink(min(wanted, spare))
        self._peak = max(self._peak or 0, inventory.size())

    def _derived_video(self) -> list[tuple[Inventory, ClosedSegment]]:
        """The oldest first. The clips of events are not among it: they outlast their raw data."""
        found, device = [], self._inventory.folder.stat().st_dev
        for video in self._derived:
            if video.folder.is_dir() and video.folder.stat().st_dev == device:
                video.refresh()
                video.read()
                found += [(video, segment) for segment in video.segments if not segment.is_clip]
        return sorted(found, key=lambda item: item[1].number)

    def _delete(self, segment: ClosedSegment, reason: str) -> bool:
        claims = self._claims
        if is_deleted := self._inventory.delete(segment, reason):
            self.events_given_up += claims.give_up(segment)
        return is_deleted

    def _reserve(self) -> int:
        """With less free space than this, the next segments would not fit."""
        return 4 * max((segment.size for segment in self._inventory.segments[-8:]), default=0)

    def _free(self) -> int:
        return shutil.disk_usage(self._inventory.folder).free
