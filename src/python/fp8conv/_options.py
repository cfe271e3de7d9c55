"""Keywords as the command's arguments. Only the executable knows which options there are."""

import os
from collections.abc import Iterable, Iterator, Mapping

from fp8conv._errors import UsageError

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# For these a sequence is one value; for any other it repeats the option.
_SEPARATORS = {"shape": "x", "part": "/"}
# Leaving these out means everything, the opposite of an empty list.
_NARROWING = ("only", "select")


def spell(value: object) -> str:
    word = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if "\0" in word:
        raise UsageError(f"{word!r} holds a null character")
    # pathlib folds the two slashes of a Hub address into one.
    if isinstance(value, os.PathLike) and word.startswith("hf:/") and not word.startswith("hf://"):
        return word.replace("/", "//", 1)
    # To the command, a lone dash is a standard stream.
    return "./-" if word == "-" else word


def each(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike):
        return list(value)
    return [value]


def as_arguments(options: Mapping[str, object]) -> Iterator[str]:
    for keyword, value in options.items():
        name = keyword.removesuffix("_").replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            yield f"--{name}"
        elif isinstance(value, Mapping):
            yield from (f"--{name}={spell(key)}={spell(item)}" for key, item in value.items())
        elif name in _SEPARATORS:
            yield f"--{name}={_SEPARATORS[name].join(map(spell, each(value)))}"
        else:
            items = each(value)
            if not items and name in _NARROWING:
                raise UsageError(f"{keyword} is empty, which would leave nothing to work on")
            yield from (f"--{name}={spell(item)}" for item in items)
