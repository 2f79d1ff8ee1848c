"""What FastAPI can't work out about /predict, which reads its own body to stay within limits."""

from typing import Any

from thorflow.endpoint.admission import MOST_JSON_BYTES, MOST_UPLOAD_BYTES
from thorflow.endpoint.uploads import MOST_FILES, MOST_ROWS

_FILES = {
    "type": "object",
    "description": f"Up to {MOST_FILES} images or tables, each as the field file.",
    "properties": {"file": {"type": "array", "items": {"type": "string", "format": "binary"}}},
    "required": ["file"],
}
_ROW = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
_ROWS = {
    "description": "For a table's model: a row, with a value for each column, or a list of rows.",
    "oneOf": [_ROW, {"type": "array", "items": _ROW, "maxItems": MOST_ROWS}],
}
_ANSWER = {
    "type": "object",
    "properties": {
        "model": {"type": "string", "examples": ["pets@3"]},
        "workload": {"type": "string"},
        "predictions": {"type": "array", "items": {"type": "object"}},
    },
}

PREDICT = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FILES},
            "application/json": {"schema": _ROWS},
        },
    }
}
REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "model names the version that answered, and predictions has the answers.",
        "content": {"application/json": {"schema": _ANSWER}},
    },
    401: {"description": "The token is missing or wrong."},
    413: {
        "description": f"Over {MOST_UPLOAD_BYTES >> 20} MiB of files, {MOST_JSON_BYTES >> 20} MiB "
        f"of JSON, or {MOST_ROWS:,} rows."
    },
    "4XX": {"description": "Any other bad request. error names the cause."},
    503: {"description": "It is overloaded. Try again soon."},
}
