"""The helper threads."""

import numpy as np
import pytest
from sketch import Sketch, on_device

import ttsim
from ttsim.kernels.records import Team
from ttsim.kernels.threads import pool


def test_helpers_are_told_to_sleep_however_a_call_ends():
    main, tensor = Sketch(), on_device((512, 512))
    model, x = main.model(main.op("exp", tensor, input=main.input(tensor))), np.zeros((512, 512), np.float32)
    for _ in range(3):
        assert (model.run(x)[0] == 1).all()
        assert not pool()._team[Team.PLAYING]
    with pytest.raises(ttsim.InputError):
        model.run(x[:1])
    assert not pool()._team[Team.PLAYING]
