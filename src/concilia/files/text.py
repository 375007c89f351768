"""From the bytes of a text file, compressed or not, to blocks of whole lines in UTF-8."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from concilia.errors import InputError
from concilia.files.faults import EncodingError

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 1 << 18
LONGEST_ROW = 32 << 20
# What spreadsheets save. Each further candidate makes the guess worse on a few short names.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "cp932", "cp949"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1255)]


@dataclass
class TextFile:
    path: Path
    encoding: str | None = None  # If not given, it is guessed at the first byte beyond ASCII.
    example: str | None = None  # Words by which the user can check a guess.

    def __post_init__(self) -> None:
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f"There is no encoding {self.encoding!r}. Usual ones are utf-8, cp1252 and gbk."
            ) from None

    @property
    def is_recoded(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name not in ("utf-8", "utf-8-sig")

    def notes(self) -> list[str]:
        if not self.is_recoded:
            return []
        guess = f" That is a guess: check that {self.example!r} is spelled right."
        return [f"The text was read as {self.encoding}.{guess if self.example else ''}"]

    def blocks(self) -> Iterator[bytes]:
        """Yield whole lines, a small block first."""
        rest = b""
        try:
            for chunk in self._chunks():
                # A CR in last place may be the first half of a CRLF.
                end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
                if end:
                    yield b"".join((rest, memoryview(chunk)[:end]))
                    rest = b""
                rest += chunk[end:]
                if len(rest) > LONGEST_ROW:
                    raise InputError(f"{self.path} has a line of over {LONGEST_ROW >> 20} MB.")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.path} is cut short or damaged ({error}). Copy it again."
            ) from None
        except UnicodeError:
            raise self.undecodable() from None
        if rest:
            yield rest + b"\n"

    def head(self, lines: int) -> bytes:
        """The start of the text: that many lines or more, within reason."""
        start = b""
        for block in self.blocks():
            start += block
            if start.count(b"\n") >= lines or len(start) > BLOCK_BYTES // 2:
                break
        return start

    def decode(self, block: bytes, line: int = 1) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            raise self.undecodable(line + block.count(b"\n", 0, error.start)) from None

    def undecodable(self, line: int | None = None) -> EncodingError:
        place = f"{self.path}, line {line}" if line else self.path
        encoding = self.encoding or "a known encoding"
        return EncodingError(f"{place} is not text in {encoding}. Save it as CSV UTF-8.")

    def _chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            size, decoder = HEAD_BYTES, None
            while chunk := stream.read(size):
                if self.encoding is None and not chunk.isascii():
                    chunk += stream.readline(LONGEST_ROW)
                    self._guess(chunk)
                if self.encoding and self.is_recoded:
                    decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                    chunk = decoder.decode(chunk).encode()
                yield chunk
                size = min(2 * size, BLOCK_BYTES)
            if decoder:
                yield decoder.decode(b"", final=True).encode()

    def _guess(self, chunk: bytes) -> None:
        import chardet

        # Figures say nothing of a language, so it sees only the cells that are not plain ASCII.
        lines = islice((line for line in io.BytesIO(chunk) if not line.isascii()), 2000)
        cells = dict.fromkeys(re.split(rb"[\r\n,;\t]", b"".join(lines)))
        words = b" ".join(cell for cell in cells if not cell.isascii())
        found = chardet.detect(words, include_encodings=_ENCODINGS, no_match_encoding=None)
        if not (guess := found["encoding"]):
            raise self.undecodable()
        if guess.lower().startswith("utf"):
            self.encoding = guess
            return
        # On names alone Spanish can pass for Polish, so no other code page is taken on trust.
        guessed, western = words.decode(guess, "replace"), words.decode("cp1252", "replace")
        is_partly_utf_8 = not words.decode(errors="ignore").isascii()
        if guessed != western or is_partly_utf_8:
            raise EncodingError(
                f"{self.path} is not UTF-8, and its encoding cannot be told for sure. As {guess} "
                f"it holds {guessed[:60]!r}, and as Windows-1252 {western[:60]!r}. "
                "Save it as CSV UTF-8."
            )
        self.encoding, self.example = "Windows-1252", western[:60]
