"""A stand-in tokenizer: about one token a word, as real ones give for English."""

import re
import zlib

_PIECE = re.compile(r" ?\w{1,10}| ?[^\w\s]|\s")


def split(text: str) -> list[str]:
    return _PIECE.findall(text)


def encode(text: str) -> list[int]:
    return [zlib.crc32(piece.encode()) for piece in split(text)]
