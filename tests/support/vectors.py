"""Public test vectors, which live beside the checkout and are not part of the project."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "vectors"

# Without the folder these tests are skipped, except in CI, where they fail.
needs_vectors = pytest.mark.skipif(
    not ROOT.is_dir() and os.environ.get("CI") != "true", reason="the test vectors are absent"
)


def load(name):
    text = (ROOT / name).read_text()
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in text.splitlines()]
    return json.loads(text)
