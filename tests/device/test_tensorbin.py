import io
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from corpus_folder import SHARED
from hypothesis import given
from hypothesis import strategies as st

from ttsim.device.tensorbin import read_from, read_tensorbin, write_to
from ttsim.errors import InputError
from ttsim.ir import DType

RECORDED = Path(__file__).parents[1] / "data" / "tensorbin"
FILES = sorted(RECORDED.glob("*.tensorbin"))
EXPORTED = sorted((SHARED / "corpus" / "wild" / "tensorbin").glob("*.tensorbin"))


def bits(array):
    return array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array


def rewritten(tensor):
    file = io.BytesIO()
    write_to(file, tensor.shards, tensor.mesh_shape, tensor.dtype, tiled=tensor.tiled)
    return file.getvalue()


def data_of(content):
    return content[8 + int.from_bytes(content[:8], "little") :]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_from_ttnn_reads_to_its_recorded_values(path):
    tensor = read_tensorbin(path)
    with np.load(RECORDED / "values.npz") as values:
        np.testing.assert_array_equal(bits(tensor.whole), values[path.stem], strict=True)
        assert tensor.mesh_shape == ((1, 2) if path.stem.startswith("mesh") else (1, 1))
        for chip, shard in enumerate(tensor.shards if path.stem.startswith("mesh") else ()):
            np.testing.assert_array_equal(bits(shard), values[f"{path.stem}/shard{chip}"], strict=True)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_writing_gives_the_bytes_that_ttnn_wrote(path):
    tensor = read_tensorbin(path)
    again = read_from(io.BytesIO(rewritten(tensor)))
    assert (again.mesh_shape, again.dtype, again.tiled) == (tensor.mesh_shape, tensor.dtype, tensor.tiled)
    np.testing.assert_array_equal(bits(np.stack(again.shards)), bits(np.stack(tensor.shards)), strict=True)
    if "shard" in path.stem:
        assert again.whole is None
    else:
        assert data_of(rewritten(tensor)) == data_of(path.read_bytes())


@pytest.mark.parametrize("path", EXPORTED, ids=lambda path: path.stem)
def test_a_file_from_tt_xla_opens(path):
    whole = read_tensorbin(path).whole
    assert whole.size and np.isfinite(whole.astype(np.float32)).all()


@given(
    st.lists(st.sampled_from([0, 1, 2, 33]), max_size=3).map(tuple),
    st.sampled_from([DType.F32, DType.BF16, DType.I32, DType.U32, DType.U16, DType.U8, DType.BFP8]),
    st.booleans(),
)
def test_any_shape_survives_writing_and_reading(shape, dtype, tiled):
    shards = list(np.random.default_rng(0).integers(0, 100, (4, 1, *shape)).astype(np.float32))
    shards, file = [shard.reshape(shape) for shard in shards], io.BytesIO()
    write_to(file, shards, (2, 2), dtype, tiled=tiled)
    np.testing.assert_array_equal(np.stack(read_from(file).shards).astype(np.float32), np.stack(shards), strict=True)


def test_a_damaged_header_is_read_or_refused():
    random, refused = np.random.default_rng(0), 0
    for path in FILES:
        for _ in range(200):
            content = bytearray(path.read_bytes())
            for at in random.integers(0, len(content) - len(data_of(content)), 2):
                content[at] = random.choice([0, 1, 4, 32, 255, random.integers(256)])
            try:
                tensor = read_from(io.BytesIO(content))
            except InputError:
                refused += 1
            else:
                assert tensor.whole is None or tensor.whole.size <= 2 * len(content)
    assert refused > 500


@pytest.mark.parametrize("length", [0, 7, 100, 1000])
def test_a_file_cut_short_is_refused_by_name(tmp_path, length):
    path = tmp_path / "short.tensorbin"
    path.write_bytes((RECORDED / "f32_tile.tensorbin").read_bytes()[:length])
    with pytest.raises(InputError, match=r"short\.tensorbin: .*(cut short|damaged)"):
        read_tensorbin(path)
