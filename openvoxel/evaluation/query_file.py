"""Reads a file of labelled queries."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from openvoxel.errors import QueryError, first_fault


@dataclass(frozen=True)
class LabelledQuery:
    text: str
    kind: str
    view: str
    mask: str | None  # a PNG relative to the file, or None when the scene holds no such thing

    def mask_path(self, query_file: Path) -> Path | None:
        return None if self.mask is None else query_file.parent / self.mask.replace("\\", "/")


def read_queries(path: Path) -> list[LabelledQuery]:
    form = 'It must be a JSON list of {"text", "kind", "view", "mask"}.'
    try:
        queries = TypeAdapter(list[LabelledQuery]).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise QueryError(f"{path}: {first_fault(error)}. {form}") from error
    except OSError as error:
        raise QueryError(f"{path} cannot be read ({error.strerror}). Check its name.") from error
    except (ValueError, RecursionError) as error:
        raise QueryError(f"{path} cannot be read as JSON ({error}). {form}") from error
    if not queries:
        raise QueryError(f"{path} holds no query. {form}")
    return queries
