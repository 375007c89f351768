"""From the bytes of a text file, compressed or not, to blocks of whole lines in UTF-8."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from concilia.errors import InputError

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 1 << 18
LONGEST_ROW = 32 << 20


def blocks(path: Path) -> Iterator[bytes]:
    """Yield whole lines, a small block first. Text that was recoded starts with a BOM."""
    rest = b""
    try:
        for chunk in _recoded(_chunks(path)):
            # A CR in last place may be the first half of a CRLF.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                yield b"".join((rest, memoryview(chunk)[:end]))
                rest = b""
            rest += chunk[end:]
            if len(rest) > LONGEST_ROW:
                raise InputError(f"{path} has a line of over {LONGEST_ROW >> 20} MB.")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy it again.") from None
    except UnicodeError:
        raise undecodable(str(path)) from None
    if rest:
        yield rest + b"\n"


def head(path: Path, lines: int) -> bytes:
    """The start of the text: that many lines or more, within reason."""
    start = b""
    for block in blocks(path):
        start += block
        if start.count(b"\n") >= lines or len(start) > BLOCK_BYTES // 2:
            break
    return start


def decode(text: bytes, place: str) -> str:
    try:
        return text.decode()
    except UnicodeError:
        raise undecodable(place) from None


def undecodable(place: str) -> InputError:
    return InputError(
        f"{place} is not text in one of UTF-8, UTF-16 and Windows-1252. Save it as CSV UTF-8."
    )


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        size = HEAD_BYTES
        while chunk := stream.read(size):
            ending = bytearray()  # up to the end of a character, in pairs for UTF-16's sake
            while not (ending or chunk)[-1:].isascii() and (pair := stream.read(2)):
                ending += pair
            yield chunk + bytes(ending)
            size = min(2 * size, BLOCK_BYTES)


def _recoded(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Plain ASCII needs no decoding, so the first chunk with anything else tells the encoding."""
    mark = codecs.BOM_UTF8
    for chunk in chunks:
        if not chunk.isascii():
            break
        mark = b""
        yield chunk
    else:
        return
    encoding = _encoding(chunk)
    if encoding == "utf_8":
        yield chunk
        yield from chunks
    else:
        decoder = codecs.getincrementaldecoder(encoding)()
        yield mark + decoder.decode(chunk).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)
        yield decoder.decode(b"", final=True).encode()


def _encoding(chunk: bytes) -> str:
    from charset_normalizer import from_bytes

    # No threshold: a table of codes and figures looks like noise to a test made for prose.
    guesses = from_bytes(chunk, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"))
    if not guesses:
        raise UnicodeError
    return min((guess.encoding for guess in guesses), key=["utf_8", "utf_16", "cp1252"].index)
