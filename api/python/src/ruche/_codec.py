"""Turns dataclasses into the contract's JSON, and back."""

import dataclasses
import functools
import json
import math
import re
import typing
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, TypeVar

Json = dict[str, Any]
Record = TypeVar("Record")

_ENUM_PREFIX = re.compile("^(DELIVERY_STATE|CONFLICT_KIND|EVENT_TYPE|JOB_OUTCOME|AFTER_POLICY)_")


@functools.lru_cache(maxsize=1024)
def json_name(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if not math.isfinite(seconds):
        raise ValueError(f"a duration must be a finite number of seconds, not {seconds}")
    return f"{seconds:.6f}s"


def timestamp(time: datetime | None) -> str | None:
    """A time with no zone is local."""
    return time.astimezone(timezone.utc).isoformat() if time else None


def seconds_of(text: str | None) -> float:
    return float(text.removesuffix("s")) if text else 0.0


def dump(request: Json) -> bytes:
    """Fields that are None go as null, which a node reads as absent."""
    return json.dumps(request, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def json_text(value: object, *, compact: bool = False) -> str:
    """Encodes a handler's own value. A surrogate needs JSON's own escape, since \\xe9 is not one."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":") if compact else None)
    return text.encode(errors="backslashreplace").decode()


def decode(kind: type[Record], fields: Json) -> Record:
    """Ignores fields that it does not know, since a later release may add some."""
    return kind(**{name: read(fields.get(key)) for name, key, read in _readers(kind)})  # type: ignore[arg-type]


@functools.cache
def _readers(kind: Any) -> list[tuple[str, str, Callable[[Any], Any]]]:
    """A field's metadata can give it a decoder of its own."""
    return [
        (field.name, json_name(field.name), field.metadata.get("decode") or _reader(field.type))
        for field in dataclasses.fields(kind)
    ]


def _reader(kind: Any) -> Callable[[Any], Any]:
    """Returns the decoder for one field. Its input is None if the node left out its zero value."""
    if typing.get_origin(kind) is typing.Literal:
        return lambda name: _ENUM_PREFIX.sub("", name or "UNSPECIFIED").lower()
    arguments = typing.get_args(kind)
    if typing.get_origin(kind) is dict:
        return lambda values: {name: arguments[1](value) for name, value in (values or {}).items()}
    if arguments:
        read = _reader(arguments[0])
        if typing.get_origin(kind) is tuple:
            return lambda values: tuple(map(read, values or ()))
        return lambda value: None if value is None else read(value)
    if kind is float:
        return seconds_of
    if kind is datetime:
        return _time_of
    if dataclasses.is_dataclass(kind):
        return lambda fields: decode(typing.cast(type, kind), fields or {})
    return lambda value: kind() if value is None else kind(value)


def _time_of(text: str) -> datetime:
    # Before Python 3.11, fromisoformat takes neither "Z" nor nanoseconds.
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(whole).replace(microsecond=int(fraction.ljust(6, "0")[:6]), tzinfo=timezone.utc)
