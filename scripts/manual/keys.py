"""Write docs/keys.md: defaults and meanings from the files under conf/, and ranges from the schema."""

import re
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from rltrain.base.loading import locate
from rltrain.config.changes import RESUMABLE
from rltrain.config.checks import PARTS
from rltrain.config.fields import LARGEST_WHOLE
from rltrain.config.options import targets
from rltrain.config.schema import AgentConfig, Config

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/keys.md"
INTRODUCTION = """\
# Keys

`make keys` writes this page from the schema and `conf/`. A key with a * may change on resume.
Agents, presets and [the env](config.md#defaults-that-give-way) change some defaults: `--cfg job` shows yours.
"""
SETTING = re.compile(r"(?P<indent> *)(?P<name>\w+):(?P<value>[^#]*)(?:# (?P<comment>.*))?")
WRAPPED_DEFAULT = re.compile(r"(?:\$\{(?:oc\.select:[\w.]+,|usual:))+(.*?)\}+")


class Setting(NamedTuple):
    key: str
    value: str
    comment: str


def settings_in(file: str, section: str = "") -> list[Setting]:
    """The values that a file sets. They are read as lines, since a YAML parser drops the comments."""
    settings, path = [], [section] if section else []
    depth = len(path)
    for line in (ROOT / f"conf/{file}.yaml").read_text("utf-8").splitlines():
        if match := SETTING.fullmatch(line):
            path[depth + len(match["indent"]) // 2 :] = [match["name"]]
            value = WRAPPED_DEFAULT.sub(r"\1", match["value"].strip())
            if value and match["name"] not in ("defaults", "tuned"):
                settings.append(Setting(".".join(path), value, match["comment"] or ""))
    return settings


def allowed(schema: dict[str, Any]) -> str:
    """The range of a number, from its JSON schema."""
    for option in schema.get("anyOf", [schema]):
        high = min(option.get("maximum", LARGEST_WHOLE), option.get("le", LARGEST_WHOLE))
        high = min(high, schema.get("le", LARGEST_WHOLE))
        if "exclusiveMinimum" in option:
            low = f">{option['exclusiveMinimum']:,g}"
        elif "minimum" in option:
            low = f"{option['minimum']:,g}"
        else:
            continue
        if high < LARGEST_WHOLE:
            return f"{low}–{high:,.0f}"  # noqa: RUF001
        return low if low.startswith(">") else f"≥{low}"
    return ""


def row(setting: Setting, part: Any = None) -> str:
    """`part` is the config class of an agent, a buffer or a noise."""
    *sections, name = setting.key.split(".")
    if part:
        model, is_resumable = part, part.model_construct().is_resumable(name)
    else:
        model, is_resumable = Config, any(fnmatch(setting.key, pattern) for pattern in RESUMABLE)
        for section in sections:
            model = model.model_fields[section].annotation
    cells = [
        f"`{setting.key}`*" if is_resumable else f"`{setting.key}`",
        "" if setting.value == "???" else setting.value,
        allowed(schema_of(model)[name]),
        re.sub(r"([|*]|\b_)", r"\\\1", setting.comment),
    ]
    return f"| {' | '.join(cells)} |\n"


@cache
def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()["properties"]


def table(settings: list[Setting], part: Any = None) -> str:
    if not settings:
        return ""
    rows = "".join(row(setting, part) for setting in settings)
    return f"\n| Key | Default | Range | Means |\n|---|---|---|---|\n{rows}"


def choice(group: str, name: str, target: str) -> str:
    """The keys that one agent, buffer or noise explains. Its file sets the others without a comment."""
    settings = settings_in(f"{group}/{name}", "" if group == "agent" else group)
    own = [setting for setting in settings if setting.comment and setting.key.startswith(f"{group}.")]
    if not own:
        return ""
    return f"\n### {group}={name}\n{table(own, locate(target).config_class)}"


def page() -> str:
    general = settings_in("config")
    text = INTRODUCTION + table([setting for setting in general if "." not in setting.key])
    for section in ("train", "eval", "checkpoint"):
        text += f"\n## {section}\n" + table([each for each in general if each.key.startswith(f"{section}.")])
    for group in ("env", "device", "tracker"):
        text += f"\n## {group}\n" + table(settings_in(f"{group}/base", group))
    for group in PARTS:
        text += f"\n## {group}\n"
        if group == "agent":
            text += "\nEvery agent has the first table's keys. `td3` has those of `ddpg` too.\n"
            text += table(settings_in("agent/base"), AgentConfig)
        if group == "buffer":
            text += "\n`her` and `prioritized` have the keys of `uniform` too.\n"
        text += "".join(choice(group, name, target) for name, target in targets(group).items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
