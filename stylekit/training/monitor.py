"""Progress reporting: a progress bar or log lines, TensorBoard scalars, and sample images."""

import io
import sys
import time

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid
from tqdm import tqdm

from stylekit.io.filesystem import write_file
from stylekit.ops.conversion import to_image
from stylekit.training.checkpoint import RunDirectory


class Monitor:
    def __init__(self, run: RunDirectory, start_step: int, total_steps: int, quiet: bool) -> None:
        self.run, self.quiet = run, quiet
        self.progress_bar = tqdm(
            initial=start_step, total=total_steps, unit="step", dynamic_ncols=True, disable=quiet or None
        )
        self.writer = SummaryWriter(str(run.logs_path), purge_step=start_step + 1)
        self.read_errors: set[str] = set()
        self._last_log = start_step, time.perf_counter()

    def log_message(self, message: str) -> None:
        if not self.quiet:
            tqdm.write(message, sys.stderr)

    def log_read_errors(self, read_errors: set[str]) -> None:
        """Each distinct error is printed once, even if `quiet`."""
        for message in sorted(read_errors - self.read_errors):
            tqdm.write(f"skipped: {message}", sys.stderr)
        self.read_errors |= read_errors

    def log_losses(self, step: int, terms: dict[str, float]) -> None:
        (last_step, last_time), now = self._last_log, time.perf_counter()
        self._last_log = step, now
        loss, rate = sum(terms.values()), (step - last_step) / (now - last_time)
        for name, value in {"total": loss, **terms}.items():
            self.writer.add_scalar(f"loss/{name}", value, step)
        self.writer.add_scalar("steps_per_second", rate, step)
        self.progress_bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
        if self.progress_bar.disable:
            self.log_message(f"step {step}/{self.progress_bar.total}: loss {loss:.5g}, {rate:.2f} steps/s")

    def save_samples(self, step: int, contents: Tensor, styles: Tensor, outputs: Tensor) -> None:
        # On the CPU, because area interpolation on MPS needs an integer ratio of sizes.
        contents, styles, outputs = (images.float().cpu() for images in (contents, styles, outputs))
        styles = F.interpolate(styles, contents.shape[2:], mode="area").expand_as(contents)
        grid = make_grid(torch.cat([contents, styles, outputs]), nrow=len(contents)).clamp(0, 1)
        self.writer.add_image("samples", grid, step)
        to_image(grid[None]).save(buffer := io.BytesIO(), "JPEG", quality=92)
        write_file(self.run.samples_path / f"{step:07}.jpg", buffer.getvalue())

    def close(self) -> None:
        self.progress_bar.close()
        self.writer.close()
        if self.read_errors:
            tqdm.write(f"unreadable files skipped: {len(self.read_errors)}", sys.stderr)
