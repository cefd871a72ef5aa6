"""NumPy's types and bfloat16. Some ml_dtypes releases are slow to import, so only a bfloat16 array brings it in."""

from __future__ import annotations

import numpy as np


def numpy_type(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"
