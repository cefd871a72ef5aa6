"""Where the reference material is. It is too large to ship, so it lies beside the checkout."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_or_skip():
    if not (SHARED / "corpus").is_dir():
        pytest.skip("needs the reference corpus, in a folder `shared` beside the checkout")
    return SHARED
