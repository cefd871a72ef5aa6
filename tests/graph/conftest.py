import pytest

from ttsim.kernels.library import library


@pytest.fixture(params=["narrow", "wide", "native"])
def any_cpu(request, monkeypatch):
    """Plans products as for AVX2, as for AVX-512 without bfloat16, and for this CPU. Each plan runs on any."""
    if request.param != "native":
        monkeypatch.setattr(library(), "has_wide_vectors", request.param == "wide")
        monkeypatch.setattr(library(), "has_pair_dot", False)
