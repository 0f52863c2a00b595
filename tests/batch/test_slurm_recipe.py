"""The SLURM array script of docs/clusters.md."""

import re
import shlex
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/clusters.md"


def test_the_tasks_of_the_array_stylize_each_photo_once(cli):
    manual = MANUAL.read_text()
    first_id, last_id = map(int, re.search(r"#SBATCH --array=(\d+)-(\d+)", manual).groups())
    command = re.search(r"^stylekit (.*SLURM_ARRAY_TASK_ID.*)", manual, re.MULTILINE)[1]
    printed_paths = []
    for task_id in range(first_id, last_id + 1):
        arguments = shlex.split(command.replace("$SLURM_ARRAY_TASK_ID", str(task_id)))
        printed_paths += cli(*arguments, "--device", "cpu").stdout.split()
    assert sorted(map(Path, printed_paths)) == [
        Path(f"out/{x}__starry-night.jpg") for x in ("coffee", "rocket")
    ]
