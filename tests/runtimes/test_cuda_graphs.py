"""The graph cache, on an emulation of CUDA graphs for the CPU, and on a GPU if there is one."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from conftest import load_example, measure_distance
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stylekit.models.serialization import load_model
from stylekit.runtimes import cuda_graphs
from stylekit.runtimes.cuda_graphs import CudaGraphCache


class EmulatedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the operators on the same memory, and runs no Python of the stage."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def pool(self):
        return None

    def replay(self):
        for func, args, kwargs, result in self.calls:
            for target, value in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                target.copy_(value)


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch, "inference_mode", nullcontext)  # Leaving it would end the dispatch mode.
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    return CudaGraphCache()


@pytest.fixture
def double_values():
    return Mock(side_effect=lambda x: {"doubled": 2 * x})


def test_a_replay_reads_the_new_inputs_and_leaves_earlier_outputs_intact(cache):
    network, generator = load_model().requires_grad_(False), torch.Generator().manual_seed(0)
    function = Mock(side_effect=lambda *inputs: network.extract_patches(*inputs)._asdict())
    calls = [[torch.rand(1, n, 64, 64, generator=generator) for n in (3, 1)] for _ in range(4)]
    outputs = [cache.run_stage("extract_patches", function, inputs) for inputs in calls]
    assert function.call_count == 3  # The first call, then a warm-up and the capture.
    torch.testing.assert_close(outputs, [function(*inputs) for inputs in calls])


def test_each_stage_and_shape_has_its_own_graph(cache, double_values):
    for _ in range(3):
        for length in (2, 3):
            x = torch.ones(length)
            assert cache.run_stage("a", double_values, [x])["doubled"].tolist() == [2] * length
            assert cache.run_stage("b", lambda x: {"negated": -x}, [x])["negated"].tolist() == [-1] * length


def test_the_least_recently_used_graph_is_dropped(cache, double_values, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MAX_SIGNATURES", 2)
    for length in (1, 1, 2, 2, 1, 3):
        cache.run_stage("a", double_values, [torch.ones(length)])
    for length, expected_count in ((1, 0), (2, 1)):
        double_values.reset_mock()
        cache.run_stage("a", double_values, [torch.ones(length)])
        assert double_values.call_count == expected_count


def test_a_failed_capture_is_reported_once_and_the_stage_still_runs(
    cache, double_values, monkeypatch, caplog
):
    monkeypatch.setattr(EmulatedGraph, "capture_begin", Mock(side_effect=RuntimeError("not permitted")))
    for value in range(4):
        assert cache.run_stage("a", double_values, [torch.tensor(value)])["doubled"] == 2 * value
    assert caplog.messages == ["running without CUDA graphs: not permitted"]


def test_repeated_calls_give_the_first_result(torch_stylizer, caplog):
    pairs = [(load_example(x), load_example(y)) for x, y in (("chelsea", "night_cafe"), ("coffee", "rocket"))]
    first, *others = (torch_stylizer.stylize(*pair) for pair in (*pairs, *pairs, pairs[0]))
    assert measure_distance(first, others[1]) < 0.5 and measure_distance(first, others[3]) < 0.5
    assert "CUDA graphs" not in caplog.text
