"""Turns a camera's bytes into counts."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from subframes.errors import InputError

FormatName = Literal[
    "uint8", "uint10", "uint12", "uint14", "uint16", "uint16be", "float32", "float64",
    "mipi10", "mipi12", "mipi14", "10p", "12p", "10packed", "12packed",
]  # fmt: skip

# For each pixel of a group, its parts from the highest down: byte, lowest bit, number of bits.
_PACKINGS: dict[str, list[list[tuple[int, int, int]]]] = {
    "mipi10": [[(n, 0, 8), (4, 2 * n, 2)] for n in range(4)],
    "mipi12": [[(n, 0, 8), (2, 4 * n, 4)] for n in range(2)],
    "mipi14": [
        [(0, 0, 8), (4, 0, 6)],
        [(1, 0, 8), (5, 0, 4), (4, 6, 2)],
        [(2, 0, 8), (6, 0, 2), (5, 4, 4)],
        [(3, 0, 8), (6, 2, 6)],
    ],
    "10p": [[(n + 1, 0, 2 * n + 2), (n, 2 * n, 8 - 2 * n)] for n in range(4)],
    "12p": [[(1, 0, 4), (0, 0, 8)], [(2, 0, 8), (1, 4, 4)]],
    "10packed": [[(0, 0, 8), (1, 0, 2)], [(2, 0, 8), (1, 4, 2)]],
    "12packed": [[(0, 0, 8), (1, 0, 4)], [(2, 0, 8), (1, 4, 4)]],
}
_WORDS = {"uint8": "u1", "uint16be": ">u2", "float32": "<f4", "float64": "<f8"}


class PixelFormat(NamedTuple):
    name: str
    shift: int = 0
    """How far above the lowest bit of its word a value lies."""

    @property
    def bits(self) -> int:
        return int("".join(filter(str.isdigit, self.name)))

    @property
    def dtype(self) -> np.dtype:
        return self._word.newbyteorder("=")

    @property
    def white(self) -> int | None:
        return None if self.dtype.kind == "f" else 2**self.bits - 1

    def frame_bytes(self, shape: tuple[int, ...], stride: int | None = None) -> int:
        """`stride` is the bytes from one row to the next, if rows are padded."""
        rows = int(np.prod(shape[:-1]))
        if stride is None:
            return self._bytes_of(rows * shape[-1])
        if stride < self._bytes_of(shape[-1]):
            raise InputError(f"a row of {shape[-1]} {self.name} pixels does not fit into {stride} bytes")
        return rows * stride

    def unpack(
        self, data: bytes | memoryview, shape: tuple[int, ...], stride: int | None = None
    ) -> np.ndarray:
        """The result is a copy, so the buffer may go back to the driver."""
        rows, width = (1, int(np.prod(shape))) if stride is None else (int(np.prod(shape[:-1])), shape[-1])
        lines = np.frombuffer(data, np.uint8, self.frame_bytes(shape, stride)).reshape(rows, -1)
        lines = lines[:, : self._bytes_of(width)]
        if self.name in _PACKINGS:
            return self._unpack_groups(lines)[:, :width].reshape(shape)
        counts = lines.view(self._word).astype(self.dtype).reshape(shape)
        if self.shift:
            counts >>= self.shift
        if self.white and self.bits not in (8, 16) and counts.max() > self.white:
            raise InputError(
                f"a value of {counts.max()} does not fit into {self.bits} bits; "
                f"if they lie at the top of each word, as on Xavier and Orin, set `shift: {16 - self.bits}`"
            )
        return counts

    @property
    def _word(self) -> np.dtype:
        return np.dtype(_WORDS.get(self.name, "<u2"))

    @property
    def _group_bytes(self) -> int:
        return 1 + max(byte for parts in _PACKINGS[self.name] for byte, _, _ in parts)

    def _bytes_of(self, pixels: int) -> int:
        if self.name not in _PACKINGS:
            return pixels * self._word.itemsize
        group = len(_PACKINGS[self.name])
        # GenICam's `p` formats are a stream of bits, which may end within a group.
        return (
            -(-pixels * self.bits // 8)
            if self.name.endswith("p")
            else -(-pixels // group) * self._group_bytes
        )

    def _unpack_groups(self, lines: np.ndarray) -> np.ndarray:
        if spare := -lines.shape[1] % self._group_bytes:
            lines = np.pad(lines, ((0, 0), (0, spare)))
        groups, pixels = lines.reshape(len(lines), -1, self._group_bytes), []
        for parts in _PACKINGS[self.name]:
            value = np.zeros(groups.shape[:2], np.uint16)
            for byte, lowest, bits in parts:
                value <<= bits
                value |= groups[..., byte] if bits == 8 else (groups[..., byte] >> lowest) & (2**bits - 1)
            pixels.append(value)
        return np.stack(pixels, axis=-1).reshape(len(lines), -1)
