"""The few structures and requests of the kernel's videodev2.h that capture needs."""

from __future__ import annotations

from ctypes import (
    Structure,
    Union,
    c_char,
    c_int32,
    c_int64,
    c_long,
    c_uint8,
    c_uint32,
    c_uint64,
    c_ulong,
    c_void_p,
    sizeof,
)

VIDEO_CAPTURE = MEMORY_MMAP = FIELD_NONE = 1
CAP_VIDEO_CAPTURE, CAP_STREAMING, CAP_DEVICE_CAPS = 0x1, 0x04000000, 0x80000000
BUF_FLAG_ERROR = 0x40
CTRL_FLAG_NEXT_CTRL = 0x80000000
SEL_TGT_CROP = 0


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


class Capability(Structure):
    _fields_ = (
        ("driver", c_char * 16),
        ("card", c_char * 32),
        ("bus_info", c_char * 32),
        *_words("version capabilities device_caps"),
        ("reserved", c_uint32 * 3),
    )


class PixFormat(Structure):
    _fields_ = _words("width height pixelformat field bytesperline sizeimage")


class _FormatUnion(Union):
    _fields_ = (("pix", PixFormat), ("raw_data", c_uint8 * 200), ("alignment", c_void_p))


class Format(Structure):
    _fields_ = (("type", c_uint32), ("fmt", _FormatUnion))


class RequestBuffers(Structure):
    _fields_ = _words("count type memory capabilities reserved")


class Timeval(Structure):
    _fields_ = (("tv_sec", c_long), ("tv_usec", c_long))


class _Place(Union):
    _fields_ = (("offset", c_uint32), ("userptr", c_ulong))


class Buffer(Structure):
    _fields_ = (
        *_words("index type bytesused flags field"),
        ("timestamp", Timeval),
        ("timecode", c_uint32 * 4),
        *_words("sequence memory"),
        ("m", _Place),
        *_words("length reserved2 request_fd"),
    )


class QueryControl(Structure):
    _fields_ = (
        *_words("id type"),
        ("name", c_char * 32),
        ("minimum", c_int64),
        ("maximum", c_int64),
        ("step", c_uint64),
        ("default_value", c_int64),
        *_words("flags elem_size elems nr_of_dims"),
        ("dims", c_uint32 * 4),
        ("reserved", c_uint32 * 32),
    )


class Control(Structure):
    """The kernel's is packed, with a 64-bit value in the last two words."""

    _fields_ = (*_words("id size reserved2"), ("value", c_int32), ("high_value", c_int32))


class Controls(Structure):
    _fields_ = (*_words("which count error_idx request_fd reserved"), ("controls", c_void_p))


class CaptureParameters(Structure):
    """`timeperframe` holds the numerator and the denominator of a time in seconds."""

    _fields_ = (*_words("capability capturemode"), ("timeperframe", c_uint32 * 2))


class _ParametersUnion(Union):
    _fields_ = (("capture", CaptureParameters), ("raw_data", c_uint8 * 200))


class StreamParameters(Structure):
    _fields_ = (("type", c_uint32), ("parm", _ParametersUnion))


class Rectangle(Structure):
    _fields_ = (("left", c_int32), ("top", c_int32), *_words("width height"))


class Selection(Structure):
    _fields_ = (*_words("type target flags"), ("r", Rectangle), ("reserved", c_uint32 * 9))


def _request(direction: int, number: int, argument: type) -> int:
    return direction << 30 | sizeof(argument) << 16 | ord("V") << 8 | number


_WRITE, _READ, _BOTH = 1, 2, 3
QUERYCAP = _request(_READ, 0, Capability)
S_FMT = _request(_BOTH, 5, Format)
REQBUFS = _request(_BOTH, 8, RequestBuffers)
QUERYBUF = _request(_BOTH, 9, Buffer)
QBUF = _request(_BOTH, 15, Buffer)
DQBUF = _request(_BOTH, 17, Buffer)
STREAMON = _request(_WRITE, 18, c_int32)
S_PARM = _request(_BOTH, 22, StreamParameters)
S_EXT_CTRLS = _request(_BOTH, 72, Controls)
G_SELECTION = _request(_BOTH, 94, Selection)
S_SELECTION = _request(_BOTH, 95, Selection)
QUERY_EXT_CTRL = _request(_BOTH, 103, QueryControl)

# By Bayer order, the codes of: uint8, uint10, uint12, uint14, uint16, mipi10, mipi12 and mipi14.
_CODES = {
    None: "GREY,Y10 ,Y12 ,Y14 ,Y16 ,Y10P,Y12P,Y14P",
    "RGGB": "RGGB,RG10,RG12,RG14,RG16,pRAA,pRCC,pREE",
    "BGGR": "BA81,BG10,BG12,BG14,BYR2,pBAA,pBCC,pBEE",
    "GRBG": "GRBG,BA10,BA12,GR14,GR16,pgAA,pgCC,pgEE",
    "GBRG": "GBRG,GB10,GB12,GB14,GB16,pGAA,pGCC,pGEE",
}
_NAMES = ("uint8", "uint10", "uint12", "uint14", "uint16", "mipi10", "mipi12", "mipi14")
FOURCCS = {
    (order, name): code
    for order, codes in _CODES.items()
    for name, code in zip(_NAMES, codes.split(","), strict=True)
}
