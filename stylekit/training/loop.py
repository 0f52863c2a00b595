"""The training loop: start or resume, step, log and save."""

import signal
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from stylekit.config.schema import Config
from stylekit.errors import TrainingError, is_out_of_memory
from stylekit.models.registry import build_network
from stylekit.training.checkpoint import RunDirectory
from stylekit.training.data import Pixels, TrainingDataset, prefetch_pools, to_batch
from stylekit.training.distributed import ProcessGroup, join_process_group
from stylekit.training.identity import RunIdentity, compute_input_digests
from stylekit.training.initialization import inherit_model_config, load_initial_weights
from stylekit.training.monitor import Monitor
from stylekit.training.objective import FeatureBatch, validate_objective
from stylekit.training.trainer import Trainer
from stylekit.utils.devices import select_device
from stylekit.utils.paths import expand_path
from stylekit.utils.signals import StopRequest, defer_stop_signals

_SAMPLE_COUNT = 8


def train_model(config: Config, output_directory: Path, quiet: bool = False) -> Path:
    """Start or resume the run in `output_directory`, and return the path of its model file."""
    device, run = select_device(config.device), RunDirectory(expand_path(output_directory))
    validate_objective(config := inherit_model_config(config, run.read_model_config()))
    try:
        with torch.random.fork_rng(devices=[]), join_process_group(device) as group:
            _run_rank(config, run, group, device, quiet)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(
            f"training ran out of memory on {device}; lower train.batch_size, data.crop or data.reuse"
        ) from error
    return run.model_path


def _run_rank(
    config: Config, run: RunDirectory, group: ProcessGroup, device: torch.device, quiet: bool
) -> None:
    dataset = TrainingDataset(config, group.rank, excluded_directory=run.samples_path)
    identity = RunIdentity(config, group.world_size, compute_input_digests(config, dataset))
    with ExitStack() as stack:
        if group.rank == 0:
            stack.enter_context(run.acquire_lock())
        trainer, monitor = _prepare_trainer(identity, run, group, device), None
        if group.rank == 0:
            run.save_checkpoint(trainer, identity)
            monitor = stack.enter_context(closing(Monitor(run, trainer.step, config.train.steps, quiet)))
            if trainer.step:
                monitor.log_message(f"resuming {run.path} at step {trainer.step}")
        # A scheduler may repeat SIGTERM, which must not abort the save.
        with defer_stop_signals(abort_signals=[signal.SIGINT]) as stop:
            _TrainingLoop(trainer, dataset, run, identity, group, monitor, device, stop).run_steps()


def _prepare_trainer(
    identity: RunIdentity, run: RunDirectory, group: ProcessGroup, device: torch.device
) -> Trainer:
    config, checkpoint = identity.config, run.load_checkpoint(identity)
    torch.default_generator.manual_seed(config.train.seed)  # `torch.manual_seed` would seed the GPUs too.
    network = build_network(config.model)
    if checkpoint is None:  # A checkpoint has every weight, and `train.init` may have been deleted since.
        load_initial_weights(network, config)
    trainer = Trainer(network, config, device)
    if checkpoint:
        run.resume_trainer(trainer, checkpoint)
    group.reduce_any(False)  # A barrier: every rank reads the directory before rank 0 writes to it.
    if checkpoint and group.rank == 0:
        run.archive_finished_model(trainer, checkpoint)
    return trainer


@dataclass
class _TrainingLoop:
    trainer: Trainer
    dataset: TrainingDataset
    run: RunDirectory
    identity: RunIdentity
    group: ProcessGroup
    monitor: Monitor | None  # Only rank 0 has one, and only it writes files.
    device: torch.device
    stop: StopRequest

    def run_steps(self) -> None:
        trainer, monitor, settings = self.trainer, self.monitor, self.trainer.config.train
        loss_history = []
        with closing(self._iterate_batches()) as batches:
            while trainer.step < settings.steps:
                terms, step = trainer.train_step(*self._fetch_batch(batches)), trainer.step
                loss_history.append(torch.stack(list(terms.values())))
                should_save = step % settings.save_every == 0 or step == settings.steps
                if monitor:
                    monitor.progress_bar.update()
                # Reading the loss synchronizes with the GPU, so it is not done at every step.
                if should_save or step % settings.log_every == 0:
                    self._report_losses(list(terms), torch.stack(loss_history).mean(0))
                    loss_history.clear()
                if should_save and monitor:
                    self.run.save_checkpoint(trainer, self.identity)
                    self._save_samples(monitor)

    def _fetch_batch(
        self, batches: Generator[tuple[FeatureBatch, FeatureBatch]]
    ) -> tuple[FeatureBatch, FeatureBatch]:
        """If any rank has no batch or received a stop signal, save a checkpoint and raise on every rank."""
        batch, data_error = None, None
        try:
            batch = next(batches, None)
        except TrainingError as error:  # The files became unreadable, but the completed steps are valid.
            data_error = error
        if not self.group.reduce_any(self.stop.is_requested or batch is None) and batch:
            return batch
        if self.monitor:
            self.run.save_checkpoint(self.trainer, self.identity)
        message = f"stopped and saved at step {self.trainer.step}; the same command resumes {self.run.path}"
        raise TrainingError(f"{data_error}; {message}" if data_error else message)

    def _iterate_batches(self) -> Generator[tuple[FeatureBatch, FeatureBatch]]:
        """Yield the content and style of each remaining step. May end early after a stop request."""
        dataset, config = self.dataset, self.trainer.config
        steps, steps_per_pool = range(self.trainer.step, config.train.steps), dataset.steps_per_pool
        indices = range(steps.start // steps_per_pool, (steps.stop - 1) // steps_per_pool + 1)
        if dataset.fixed_style is not None:
            styles = self._extract_features(dataset.fixed_style)
        pools = prefetch_pools(dataset, indices, config.data.workers, lambda: self.stop.is_requested)
        with closing(pools):
            for index, pool in zip(indices, pools, strict=False):
                if self.monitor:
                    self.monitor.log_read_errors(pool.read_errors)
                contents = self._extract_features(pool.contents)
                if pool.styles is not None:
                    styles = self._extract_features(pool.styles)
                first_step = index * steps_per_pool
                for step in range(max(first_step, steps.start), min(first_step + steps_per_pool, steps.stop)):
                    content_rows, style_rows = dataset.get_batch_slices(step)
                    yield contents[content_rows], styles[style_rows]

    def _report_losses(self, names: list[str], local_means: Tensor) -> None:
        means = self.group.reduce_mean(local_means)
        if not means.isfinite().all():
            raise self.run.build_divergence_error(self.trainer.step)
        if self.monitor:
            self.monitor.log_losses(self.trainer.step, dict(zip(names, means.tolist(), strict=True)))

    @torch.no_grad()
    def _save_samples(self, monitor: Monitor) -> None:
        pool = self.dataset[-1]  # The same every time, and an index that training never uses.
        styles = self.dataset.fixed_style if pool.styles is None else pool.styles
        assert styles is not None
        content, style = (
            self._extract_features(pixels[:_SAMPLE_COUNT]) for pixels in (pool.contents, styles)
        )
        outputs = self.trainer.objective.stylize_batch(content, style, step=0)
        monitor.save_samples(self.trainer.step, content.images, style.images, outputs)

    def _extract_features(self, pixels: Pixels) -> FeatureBatch:
        return self.trainer.objective.extract_features(to_batch(pixels, self.device))
