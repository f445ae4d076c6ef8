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
    pieces = []
    for piece in re.findall(r"%|[^%]+", word):
        if piece == "%":
            pieces.append("^%")  # cmd.exe expands %NAME% even between quotes, so this is escaped outside them
        else:
            # A quote is doubled, and so are backslashes that come before one.
            escaped = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", piece)
            pieces.append(f'"{escaped}"')
    return "".join(pieces) or '""'
