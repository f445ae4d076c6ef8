"""Recognising secrets, and keeping them out of messages: an env or a library may quote its arguments."""

import os
import re
import sys
from functools import lru_cache
from typing import Any, TextIO
from urllib.parse import quote, quote_plus

REFERENCE = re.compile(
    r"""(\$\{oc\.decode:\s*['"]?)?\$\{\s*(?:oc\.env|rltrain\.secret)\s*:(?:[^{}]|\{[^{}]*\})*\}(?(1)['"]?\})"""
)
URI_PASSWORD = re.compile(r"://[^\s:/@]*:(?!\d+/)(?P<value>[^\s'\"]+)@")
URI_TOKEN = re.compile(r"https?://(?P<value>[\w.~%-]{16,})@")  # in place of a user and a password
# As in name=VALUE, --name VALUE, "name": "VALUE" and Name: Bearer VALUE.
ASSIGNMENT = re.compile(
    r"""(?<![\w./\\-])(?P<name>(?P<flag>--)?[\w-]+)(?=(?:=|['"]: *|: +|(?(flag) +(?!-)|(?!)))"""
    r"""['"]?(?:(?:Bearer|Basic|Token) +)?(?P<value>[^\s&;'"]+))"""
)

SECRET_WORD = re.compile(
    r"\w*(passw(or)?ds?|passphrase|secrets?)|credentials?|auth|authorization|cookie|pwd?"
)
# These also have ordinary meanings, as in sort_key, which the word before them tells.
AMBIGUOUS_WORD = re.compile(r"\w*token|(?!(mon|don|tur|hoc|joc|whis|hot)key)\w*key|pass")
ORDINARY_BEFORE = re.compile(
    r"sort|group|index|cache|dict|time|obs|observation|state|image|pixels?|render|stats|action|reward"
    r"|cost|goal|info|mask|pad|[be]os|start|end|stop|unk|max|min|num|n|has|use|per|low|high"
    r"|price|column|col|feature|target|label|input|output|sensor|signal|join|partition"
)
# A last word that makes any name ordinary, as in token_file.
ORDINARY_LAST = re.compile(
    r"file|path|dir|url|uri|name|type|mode|size|len|length|dim|count|pos|position|colou?r|reward"
)
SHORTEST = 4  # a shorter value would be found in every message

_in_use: set[str] = set()  # what `redacted` looks for


@lru_cache(4096)
def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or ORDINARY_LAST.fullmatch(words[-1]):
        return False
    for before, word in zip(["", *words], words, strict=False):
        if word in ("keys", "tokens") and before in ("api", "access", "auth", "secret"):
            return True
        if SECRET_WORD.fullmatch(word):
            return True
        if AMBIGUOUS_WORD.fullmatch(word) and not ORDINARY_BEFORE.fullmatch(before):
            return True
    return False


def redacted(text: str) -> str:
    """A message without the secrets that this process knows of, and without any URI's password."""
    for secret in sorted(_in_use, key=len, reverse=True):
        if secret in text:
            edges = ("", "") if len(secret) >= 2 * SHORTEST else (r"(?<![^\W_])", r"(?![^\W_])")
            text = re.sub(re.escape(secret).join(edges), _starred, text)
    for start, end in secret_spans(text, after=("?", "&", ";", "--")):
        if not REFERENCE.search(text[start:end]):
            text = f"{text[:start]}***{text[end:]}"
    return text


def holds_secret(content: bytes) -> bool:
    """One that this process knows of, and that is too long to be there by chance."""
    return any(len(each) >= 2 * SHORTEST and each.encode(errors="replace") in content for each in _in_use)


def _starred(match: re.Match[str]) -> str:
    """A path that exists stays whole, since the commands that we print must work."""
    before, after = match.string[: match.start()], match.string[match.start() :]
    word = re.split(r"[\s'\"`]", before)[-1] + re.split(r"[\s'\"`]", after)[0]
    return match[0] if os.path.exists(word.rstrip(".,:)")) else "***"  # noqa: PTH110 (never raises)


class RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(redacted(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def redact_output() -> None:
    """For a process of our own whose output goes to a log: what libraries print, and a last traceback."""
    sys.stdout, sys.stderr = RedactedStream(sys.stdout), RedactedStream(sys.stderr)


def secret_spans(text: str, after: tuple[str, ...] = ("",)) -> list[tuple[int, int]]:
    """Where a URI's password or the value of `token=...` lies, the last first.

    The name must begin with one of `after`, or follow one.
    """
    plain = masked(text)
    spans = [
        match.span("value") for pattern in (URI_PASSWORD, URI_TOKEN) for match in pattern.finditer(plain)
    ]
    for match in ASSIGNMENT.finditer(plain):
        start, end = match.span("value")
        is_placed = plain.endswith(after, 0, match.start()) or match["name"].startswith(after)
        is_apart = all(end <= other_start or other_end <= start for other_start, other_end in spans)
        if is_placed and is_apart and is_secret_name(match["name"]):
            spans.append((start, end))
    return sorted(spans, reverse=True)


def masked(text: str) -> str:
    """Of the same length, so that the colons and quotes within a reference match no pattern."""
    return REFERENCE.sub(lambda match: "\0" * len(match[0]), text)


def watch(secret: str) -> None:
    """Redact it from now on."""
    if len(secret) >= SHORTEST:
        _in_use.update((secret, repr(secret)[1:-1], quote(secret, safe=""), quote_plus(secret)))
        _in_use.update(secret[start:end] for start, end in secret_spans(secret) if end - start >= SHORTEST)
