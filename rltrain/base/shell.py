"""Quoting the commands that rltrain prints, so that they can be pasted."""

import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def quote(word: str) -> str:
    """For cmd.exe on Windows, and else for a POSIX shell."""
    return _quote_for_cmd(word) if sys.platform == "win32" else shlex.quote(word)


def _quote_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w@+=:,./\\-]+", word):
        return word
    # cmd.exe expands %NAME% even between quotes, so these two signs are escaped outside them.
    escapes = {"%": "^%", '"': '\\^"'}
    pieces = []
    for piece in re.findall(r'[%"]|[^%"]+', word):
        if piece in escapes:
            pieces.append(escapes[piece])
        else:
            final_backslashes = piece[len(piece.rstrip("\\")) :]  # doubled, or they would escape the quote
            pieces.append(f'"{piece}{final_backslashes}"')
    return "".join(pieces) or '""'
