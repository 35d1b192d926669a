"""Where the trainer's batches come from."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from subframes.export.training.camera_augmentation import Sample

Draw = Callable[[np.random.Generator, int], Sample]
"""Makes this many samples."""

_POOL_PIXELS, _DELIVERY = 2**25, 64
_BATCHES_PER_SET = 128


class ExactFeed:
    """Step n draws the same batch, however often the run was resumed."""

    def __init__(self, draw: Draw, count: int) -> None:
        self._draw, self._count = draw, count

    def __call__(self, rng: np.random.Generator, step: int) -> list[Tensor]:
        return [torch.from_numpy(field) for field in self._draw(rng, self._count)]

    def close(self) -> None:
        """It holds nothing."""


class ReplayFeed:
    """For aligned stages behind frozen ones. The plain stages' frames take the measurement's place.

    Crops are solved a set at a time, and each serves `reuse` times, in different mirrors. Step n draws the
    same batch, however often the run was resumed.
    """

    def __init__(
        self,
        draw: Draw,
        solve: Callable[..., Tensor],
        count: int,
        reuse: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self._draw, self._solve, self._count, self._seed, self._device = draw, solve, count, seed, device
        self._steps_per_set, self._set = reuse * _BATCHES_PER_SET, -1
        self._fields: list[list[Tensor]] = []

    def __call__(self, rng: np.random.Generator, step: int) -> list[Tensor]:
        number, within = divmod(step, self._steps_per_set)
        if number != self._set:
            self._set, self._fields = number, []
        # The set fills during its first steps, so that a short run solves no more than it needs.
        while len(self._fields) <= min(within, _BATCHES_PER_SET - 1):
            drawn = self._draw(np.random.default_rng([self._seed, number, len(self._fields)]), self._count)
            measurement, mask, ceiling, *rest = (torch.from_numpy(x).to(self._device) for x in drawn)
            self._fields.append([self._solve(measurement, mask, ceiling), mask, ceiling, *rest])
        chosen = [(within, n) for n in range(self._count)]
        if within >= _BATCHES_PER_SET:
            chosen = rng.integers((_BATCHES_PER_SET, self._count), size=(self._count, 2)).tolist()
        frames, mask, ceiling, truth, weight = (
            torch.stack([self._fields[batch][field][n] for batch, n in chosen]) for field in range(5)
        )
        view = int(rng.integers(16 if weight.min() > 0 else 8))  # Unused frames come last.
        frames, mask, truth = (_viewed(x, view) for x in (frames, mask, truth))
        return [frames, mask, ceiling, truth, weight.flip(1) if view & 8 else weight]

    def close(self) -> None:
        """It holds no process."""


def _viewed(frames: Tensor, view: int) -> Tensor:
    """The bits of `view` transpose, and mirror in x, in y and in time."""
    flips = [axis for bit, axis in ((2, -1), (4, -2), (8, -3)) if view & bit]
    return (frames.mT if view & 1 else frames).flip(flips)


class PooledFeed:
    """For a GPU, which learns faster than cores can film. Worker processes keep renewing a pool of samples
    on the device, from which each step draws, in one of the `views` that leave a sample true.
    """

    def __init__(
        self, draw: Draw, count: int, seed: list[int], workers: int, views: int, device: torch.device
    ) -> None:
        self._count, self._views, self._device = count, views, device
        self._deliveries: queue.Queue[list[Tensor] | Exception] = queue.Queue(4)
        self._pool: list[Tensor] = []
        self._filled = 0
        # Arrays come through pipes. Tensors would need more shared memory than a container has.
        loader = DataLoader(_Sampler(draw, seed), None, num_workers=workers, collate_fn=tuple, in_order=False)
        self._is_closed = False
        self._receiver = threading.Thread(target=self._receive, args=(iter(loader),), daemon=True)
        self._receiver.start()

    def __call__(self, rng: np.random.Generator, step: int) -> list[Tensor]:
        while self._filled < 4 * self._count or not self._deliveries.empty():
            self._store(self._deliveries.get())
        chosen = torch.randint(min(self._filled, len(self._pool[0])), (self._count,), device=self._device)
        measurement, mask, ceiling, truth, weight = (field[chosen] for field in self._pool)
        view = int(rng.integers(self._views))
        measurement, mask, truth = (_viewed(x, view) for x in (measurement, mask, truth))
        return [measurement, mask, ceiling, truth, weight]

    def close(self) -> None:
        """The workers end with the receiver."""
        self._is_closed = True
        while self._receiver.is_alive():
            with suppress(queue.Empty):
                self._deliveries.get(timeout=0.05)

    def _receive(self, deliveries: Iterator[Any]) -> None:
        try:
            for delivery in deliveries:
                if self._is_closed:
                    return
                fields = [torch.from_numpy(field) for field in delivery]
                self._deliveries.put(
                    [x.pin_memory() for x in fields] if self._device.type == "cuda" else fields
                )
        except Exception as error:
            self._deliveries.put(error)

    def _store(self, delivery: list[Tensor] | Exception) -> None:
        if isinstance(delivery, Exception):
            raise delivery
        if not self._pool:
            room = max(_POOL_PIXELS // delivery[0].shape[-1] ** 2, 8 * self._count) // _DELIVERY + 1
            self._pool = [
                x.new_empty((room * _DELIVERY, *x.shape[1:]), device=self._device) for x in delivery
            ]
        start = self._filled % len(self._pool[0])
        for stored, field in zip(self._pool, delivery, strict=True):
            stored[start : start + _DELIVERY].copy_(field, non_blocking=True)
        self._filled += _DELIVERY


class _Sampler(IterableDataset):
    def __init__(self, draw: Draw, seed: list[int]) -> None:
        self._draw, self._seed = draw, seed

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        worker = get_worker_info()
        assert worker is not None
        rng = np.random.default_rng([*self._seed, worker.id])
        while True:
            measurement, *others = self._draw(rng, _DELIVERY)
            yield [measurement, *(torch.from_numpy(field).half().numpy() for field in others)]
