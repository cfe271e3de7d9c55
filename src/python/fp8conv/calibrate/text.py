"""Windows of tokens from all over a file of text or chats, which is never read whole."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import itertools
import json
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fp8conv.calibrate.chats import encode_record
from fp8conv.calibrate.errors import CalibrationError, first_line
from fp8conv.calibrate.stash import temporary_folder

_PIECE_BYTES = 4096
_LONGEST_WORD = 256
_LONGEST_RECORD = 64 << 20
_PROBES = 64
_MOST_UNDECODABLE = 0.01

File = IO[bytes]


def _peek(file: File, offset: int, count: int) -> bytes:
    file.seek(offset)
    data = file.read(count)
    file.seek(offset)
    return data


def _array_to_lines(source: File, target: File) -> None:
    """A JSON array of records, as ShareGPT's own files are."""
    reader = codecs.getreader("utf-8-sig")(source, "replace")
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s,]*")
    text, at = reader.read(_PIECE_BYTES).lstrip()[1:], 0
    while True:
        at = gap.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]", at):
            return
        try:
            record, at = decode(text, at)
            target.write(json.dumps(record).encode() + b"\n")
        except ValueError:
            more = reader.read(max(1 << 20, len(text) - at))
            if not more or len(text) - at > _LONGEST_RECORD:
                raise
            text, at = text[at:] + more, 0


def _from_utf16(source: File, target: File) -> None:
    for piece in codecs.iterdecode(iter(lambda: source.read(1 << 20), b""), "utf-16", "replace"):
        target.write(piece.encode())


def _is_utf8(file: File) -> bool:
    """Stray bytes pass, as scraped text has them. Another encoding would be measured as noise."""
    size = file.seek(0, io.SEEK_END)
    offsets = range(0, size, max(_PIECE_BYTES, size // _PROBES))
    data = b"".join(_peek(file, offset, _PIECE_BYTES) for offset in offsets)
    file.seek(0)
    return len(data) - len(data.decode(errors="ignore").encode()) <= _MOST_UNDECODABLE * len(data)


def _open(path: Path, stack: contextlib.ExitStack) -> File:
    """As seekable UTF-8, with any records on lines of their own."""
    file: File = stack.enter_context(path.open("rb"))

    def through(convert: Any) -> File:
        copy = stack.enter_context(tempfile.TemporaryFile(dir=temporary_folder()))  # noqa: SIM115
        convert(file, copy)
        return copy

    if not file.seekable():
        file = through(shutil.copyfileobj)
    if _peek(file, 0, 2) == b"\x1f\x8b":
        file = through(lambda source, copy: shutil.copyfileobj(gzip.GzipFile(fileobj=source), copy))
    if _peek(file, 0, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        file = through(_from_utf16)
    head = _peek(file, 0, _PIECE_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"\0" in head:
        raise ValueError("it is neither text nor JSONL")
    if not _is_utf8(file):
        raise ValueError("it is not in UTF-8; convert it with iconv -f ENCODING -t UTF-8")
    return through(_array_to_lines) if re.match(rb'\s*\[\s*\{\s*"', head) else file


def _holds_records(file: File, path: Path, start: int) -> bool:
    if {".jsonl", ".ndjson", ".json"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    if not _peek(file, start, _PIECE_BYTES).lstrip().startswith(b"{"):
        return False
    line = next(line for line in iter(lambda: file.readline(_LONGEST_RECORD), b"") if line.strip())
    try:
        return isinstance(json.loads(line.decode(errors="replace")), dict)
    except ValueError:
        return False


def _word_start(file: File, offset: int) -> int:
    """The next place to cut: before a space if one is near, else between characters."""
    ahead = _peek(file, offset, _LONGEST_WORD)
    found = re.search(rb"[ \r]|(?<=[^\r])\n", ahead) or re.search(rb"[^\x80-\xbf]", ahead)
    return offset + (found.start() if found else len(ahead))


def _line_start(file: File, offset: int) -> int:
    file.seek(offset - 1)
    while (line := file.readline(1 << 20)) and not line.endswith(b"\n"):
        pass
    return file.tell()


def _text_tokens(file: File, start: int, end: int, tokenizer: Any) -> Iterator[int]:
    while start < end:
        stop = min(end, _word_start(file, min(end, start + _PIECE_BYTES)))
        text = _peek(file, start, stop - start).decode(errors="replace").replace("\r\n", "\n")
        if text.strip():
            yield from tokenizer.encode(text, add_special_tokens=False)
        start = stop


def _record_tokens(file: File, start: int, end: int, tokenizer: Any, most: int) -> Iterator[int]:
    while start < end:
        file.seek(start)
        line = file.readline(_LONGEST_RECORD)
        # Files that were joined have a byte order mark at each joint.
        text = line.decode("utf-8-sig", "replace").strip()
        try:
            ids = encode_record(json.loads(text, strict=False), tokenizer, most) if text else []
        except ValueError as error:
            file.seek(0)
            pieces = (file.read(min(1 << 20, start - at)) for at in range(0, start, 1 << 20))
            number = 1 + sum(piece.count(b"\n") for piece in pieces)
            reason = f"it is not JSON ({error.msg})" if hasattr(error, "msg") else error
            raise ValueError(f"line {number}: {reason}") from error
        start += len(line)
        del line, text
        yield from ids


def _stretches(
    file: File, path: Path, tokenizer: Any, count: int, length: int
) -> list[Iterator[int]]:
    """The tokens of `count` equal stretches of the file."""
    start = len(codecs.BOM_UTF8) if _peek(file, 0, 3) == codecs.BOM_UTF8 else 0
    size = file.seek(0, io.SEEK_END)
    has_records = _holds_records(file, path, start)
    align = _line_start if has_records else _word_start
    # A stretch too short for a window would only cut words apart.
    count = max(1, min(count, (size - start) // length))
    cuts = [start]
    for i in range(1, count):
        offset = start + (size - start) * i // count
        if offset > cuts[-1]:
            cuts.append(align(file, offset))
    return [
        _record_tokens(file, first, end, tokenizer, count * length)
        if has_records
        else _text_tokens(file, first, end, tokenizer)
        for first, end in itertools.pairwise([*cuts, size])
    ]


def _fill(
    stretches: list[Iterator[int]], opening: list[int], count: int, length: int
) -> list[list[int]]:
    """Takes a window from each stretch in turn. Their ends are packed together."""

    def take(tokens: Iterator[int]) -> list[int]:
        first = list(itertools.islice(tokens, 1))
        window = first if first in ([], opening) else opening + first
        return (window + list(itertools.islice(tokens, max(0, length - len(window)))))[:length]

    windows: list[list[int]] = []
    ends: list[int] = []
    turns = deque(stretches)
    while turns and len(windows) < count:
        stretch = turns.popleft()
        window = take(stretch)
        if len(window) == length:
            windows.append(window)
            turns.append(stretch)
        else:
            ends += window[len(opening) :]
    rest = iter(ends)
    while len(windows) < count and (window := take(rest)):
        if len(window) == length or not windows:
            windows.append(window)
    return windows


def read_windows(path: Path, tokenizer: Any, count: int, length: int) -> list[list[int]]:
    """Up to `count` windows of `length` tokens; a very short text gives one shorter window."""
    bos = tokenizer.bos_token_id
    opening = [bos] if bos is not None and tokenizer.encode("a")[:1] == [bos] else []
    try:
        with contextlib.ExitStack() as stack:
            stretches = _stretches(_open(path, stack), path, tokenizer, count, length)
            windows = _fill(stretches, opening, count, length)
    except (ValueError, EOFError, OSError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise CalibrationError(f"{path}: {reason}") from error
    if not windows:
        raise CalibrationError(f"{path}: it holds no text")
    return windows
