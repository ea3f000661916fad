"""Checks a caller's values, and turns them into what the native module takes."""

import array
import datetime
import itertools
import math
import numbers
import operator
import os
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any, SupportsIndex

from . import _native
from ._errors import InvalidArgument, WrongType

Blocks = Iterable[SupportsIndex]
Seconds = float | datetime.timedelta


def wrong_type(name: str, wanted: str, given: object) -> WrongType:
    return WrongType(f"{name} must be {wanted}, not {type(given).__name__}")


def integer(name: str, given: SupportsIndex, least: int, most: int = 2**63 - 1) -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise wrong_type(name, "an integer", given) from None
    if not least <= value <= most:
        limit = f"at least {least}" if value < least else f"at most {most}"
        raise InvalidArgument(f"{name} must be {limit}, not {value}")
    return value


def seconds(name: str, given: object) -> float:
    if isinstance(given, datetime.timedelta):
        return given.total_seconds()
    if not isinstance(given, int | float | numbers.Real):
        raise wrong_type(name, "a number of seconds", given)
    if math.isnan(given):
        raise InvalidArgument(f"{name} must be a number of seconds, not NaN")
    return float(given)


def is_of(given: object, framework: str, kind: str) -> bool:
    """It imports no framework that the program has not."""
    return isinstance(given, getattr(sys.modules.get(framework), kind, ()))


def check_host_address(name: str, address: int) -> None:
    """For what claims to be ordinary memory. The processor would crash on a GPU's."""
    if (gpu := _native.gpu_of(address)) is not None:
        raise InvalidArgument(
            f"{name} is given as the host's memory, but its address is on GPU {gpu} (give a region "
            "or a message as a CUDA tensor, and copy anything else to the host)"
        )


def _address_of_list(given: Any) -> int:
    """0 unless it claims to lie in the host's memory."""
    if isinstance(given, list | tuple | range):
        return 0
    if is_of(given, "torch", "Tensor"):
        return int(given.data_ptr()) if given.device.type == "cpu" else 0
    if is_of(given, "numpy", "ndarray"):
        return int(given.__array_interface__["data"][0])
    try:
        return _native.address_of(memoryview(given))
    except (TypeError, ValueError, BufferError):
        return 0


def token_bytes(given: Any) -> bytes:
    if type(given) is bytes:
        return given
    try:
        view = memoryview(given)
    except TypeError:
        raise wrong_type("the token", "the bytes of a lease's .token", given) from None
    check_host_address("the token", _native.address_of(view))
    return view.tobytes()


def packed_blocks(given: Any) -> bytes:
    """The numbers as 64-bit integers."""
    wanted = "a sequence or a one-dimensional array of integers"
    # The first have no order, and the others only look like lists of numbers.
    if isinstance(given, Set | Mapping | str | bytes | bytearray) or getattr(given, "ndim", 1) != 1:
        raise wrong_type("the blocks", wanted, given)
    check_host_address("the list of blocks", _address_of_list(given))
    limit = _native.MAX_LISTED_BLOCKS
    try:
        if hasattr(given, "tolist"):
            listed = given[: limit + 1].tolist()
        else:
            listed = list(itertools.islice(given, limit + 1))
        if len(listed) > limit:
            raise InvalidArgument(f"a list has at most {limit} blocks")
        if listed and isinstance(listed[0], bool):
            raise TypeError("it is a mask of booleans")
        return array.array("q", listed).tobytes()
    except TypeError as failure:
        raise WrongType(f"the blocks must be {wanted}: {failure}") from None
    except OverflowError:
        raise InvalidArgument("a block is out of range: its number needs over 63 bits") from None


def _option_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float | datetime.timedelta):
        return f"{seconds('an option', value):.9f}".rstrip("0").rstrip(".")
    if isinstance(value, list | tuple):
        return ",".join(map(_option_text, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


def with_options(url: str, options: Mapping[str, object]) -> str:
    """Adds to the URL's query those options that it does not have."""
    if not isinstance(url, str):
        raise wrong_type("the address", 'a URL such as "auto://host:7471"', url)
    address, _, query = url.partition("?")
    pairs = query.split("&") if query else []
    in_url = {pair.partition("=")[0] for pair in pairs}
    for name, value in options.items():
        if value is None or name in in_url:
            continue
        text = _option_text(value)
        if "&" in text:
            raise InvalidArgument(f"the option {name} cannot contain '&'")
        pairs.append(f"{name}={text}")
    return f"{address}?{'&'.join(pairs)}" if pairs else address
