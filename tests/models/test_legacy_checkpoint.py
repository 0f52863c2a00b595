"""Checkpoints in the format of torch before 1.6."""

import os
import random

import pytest
import torch

from stylekit.errors import ModelError
from stylekit.models.pretrained import read_weights


@pytest.fixture
def save_legacy(tmp_path):
    def save_checkpoint(state):
        torch.save(state, path := tmp_path / "legacy.pth", _use_new_zipfile_serialization=False)
        return path

    return save_checkpoint


def test_tensors_keep_their_values_dtypes_and_strides(save_legacy):
    matrix = torch.arange(24.0).view(4, 6)
    expected = torch.nn.BatchNorm2d(3).state_dict()
    expected.update(
        matrix=matrix,
        view=matrix.T[2:, 1::2],
        half=matrix.half(),
        parameter=torch.nn.Parameter(matrix + 1),
        empty=torch.empty(0),
    )
    torch.testing.assert_close(read_weights(save_legacy(expected)), dict(expected), rtol=0, atol=0)


def test_pickled_code_is_not_run(save_legacy, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(ModelError, match="not a weights-only state dict"):
        read_weights(save_legacy({"weight": CreatesDirectory()}))
    assert not (tmp_path / "created").exists()


def test_a_truncated_checkpoint_is_refused(save_legacy):
    data = (path := save_legacy({"weight": torch.ones(100)})).read_bytes()
    for length in [0, len(data) - 4, *random.Random(0).sample(range(len(data)), 50)]:
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=path.name):
            read_weights(path)
