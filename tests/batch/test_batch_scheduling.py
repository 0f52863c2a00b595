"""Batching, caching and concurrency."""

import gc
import random
import shutil
import threading
from pathlib import Path

import pytest
from helpers.batch import (
    install_fake_stylizer,
    read_files,
    write_image,
)

from stylekit.batch.planner import BatchRequest, create_plan
from stylekit.batch.runner import run_plan
from stylekit.config.schema import StylizeConfig


@pytest.fixture(autouse=True)
def stylizer_calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


def test_styles_are_encoded_once_and_freed_while_images_are_batched(cli, stylizer_calls):
    for index in range(60):
        write_image(f"many/{index:02}.png", index)
    gc.disable()  # Reference counting alone must free them.
    try:
        result = cli("stylize photos many -o out/")
    finally:
        gc.enable()
    assert len(set(result.stdout.split())) == 120
    assert stylizer_calls.encode_count == 60 and stylizer_calls.max_live_styles <= 12
    assert [len(batch) for batch in stylizer_calls.batches] == [2] * 60
    assert len({id(image) for batch in stylizer_calls.batches for image in batch}) == 2


def test_every_config_control_is_passed_to_the_stylizer(cli, stylizer_calls):

    cli("stylize photo.jpg style.jpg --stroke 2")
    other_fields = {"model", "sheet", "sweep", "format", "quality", "max_bytes"}
    assert stylizer_calls.controls.keys() == set(StylizeConfig.__struct_fields__) - other_fields
    assert stylizer_calls.controls["stroke"] == 2


@pytest.mark.parametrize("seed", range(3))
def test_any_number_of_workers_gives_the_same_files_in_the_same_order(cli, seed):

    rng, runs = random.Random(seed), []
    for index in range(12):
        write_image(
            f"in/{index:02}.{rng.choice(['png', 'png', 'gif'])}",
            index,
            rng.choice([(16, 16), (16, 16), (8, 9)]),
        )
    for index in range(rng.randint(1, 8)):
        write_image(f"some/{index}.png", index)
    Path("in/05_bad.png").touch()
    Path("some/bad.png").touch()
    for worker_count in (1, 4):
        results, plan = [], create_plan(BatchRequest([Path("in")], [Path("some")], output="out/"))
        run_plan(plan, results.append, worker_count=worker_count)
        assert len(results) == len(plan.jobs)
        assert all((r.status == "failed") == ("bad" in r.job.output.name) for r in results)
        runs.append(([result.job for result in results], read_files("out")))
        shutil.rmtree("out")
    assert runs[0] == runs[1]


def test_workers_run_concurrently(cli, stylizer_calls):

    for index in range(12):
        write_image(f"in/{index:02}.png")
    barrier, results = threading.Barrier(3, timeout=20), []
    stylizer_calls.on_batch = lambda _: barrier.wait()
    run_plan(create_plan(BatchRequest([Path("in")], [Path("style.jpg")])), results.append, worker_count=3)
    assert [result.status for result in results] == ["written"] * 12
