"""JSON that any reader takes."""

import json
from typing import Any


def to_json(value: Any, **options: Any) -> str:
    """`json.dumps`, with null for NaN and the infinities, which JSON lacks."""
    lenient = json.dumps(value, **options)
    return json.dumps(json.loads(lenient, parse_constant=lambda name: None), **options)
