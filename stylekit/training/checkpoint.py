"""The run directory: locking it, saving checkpoints, and resuming from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
import yaml
from filelock import FileLock, Timeout
from torch import Tensor

from stylekit.config.schema import Config, ModelConfig, NonNegativeInt
from stylekit.errors import ModelError, TrainingError, describe_error, is_out_of_memory
from stylekit.io.filesystem import write_file
from stylekit.models.serialization import read_header, read_tensors, save_model, write_tensors
from stylekit.models.spec import RUN_MODEL
from stylekit.training.identity import RunIdentity, get_training_settings
from stylekit.training.trainer import Trainer


class Checkpoint(NamedTuple):
    identity: RunIdentity
    step: int
    state: dict[str, Tensor]


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / RUN_MODEL
        self.checkpoint_path = path / "checkpoint.safetensors"
        self.config_path = path / "config.yaml"
        self.samples_path = path / "samples"
        self.logs_path = path / "logs"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs. The operating system releases the lock even if the process is killed."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise TrainingError(
                f"another run is training in {self.path}; choose another directory with -o"
            ) from error
        except OSError as error:
            raise TrainingError(f"cannot write {self.path}: {describe_error(error)}") from error
        with lock:
            yield

    def read_model_config(self) -> ModelConfig | None:
        """Return the `model` section of the checkpoint to resume from, if there is one."""
        if not self.checkpoint_path.exists():
            return None
        identity, step = self._parse_header(read_header(self.checkpoint_path, "checkpoint"))
        return identity.config.model if step else None

    def load_checkpoint(self, identity: RunIdentity) -> Checkpoint | None:
        """Return the checkpoint to resume from, or None for a new run. Raises if it is another run's."""
        if not self.checkpoint_path.exists():
            if self.model_path.exists() or self.config_path.exists():
                raise TrainingError(
                    f"{self.path} holds another run's files; choose another directory with -o"
                )
            return None
        state, header = read_tensors(self.checkpoint_path, "checkpoint")
        stored_identity, step = self._parse_header(header)
        if not step:  # A run that ran out of memory in its first step must be able to change its config.
            return None
        if conflict := identity.find_conflict(stored_identity):
            raise TrainingError(
                f"{self.path} holds a different run ({conflict}). "
                f"Resume it with --config {self.config_path}, or choose another directory with -o; "
                f"add --init {self.model_path} to start from its weights"
            )
        identity.inputs.update(stored_identity.inputs)  # Keeps the digest of a deleted `train.init`.
        return Checkpoint(stored_identity, step, state)

    def resume_trainer(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        try:
            trainer.load_state(checkpoint.state, checkpoint.step)
        except (KeyError, ValueError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise ModelError(
                f"{self.checkpoint_path} is damaged: its state does not match its config"
            ) from error

    def archive_finished_model(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        """Keep the final model of a run that is being extended, since the next steps can make it worse."""
        stored_config = checkpoint.identity.config
        if checkpoint.step == stored_config.train.steps < trainer.config.train.steps:
            _save_model(trainer, stored_config, self.path / f"model-{checkpoint.step:07}.safetensors")

    def save_checkpoint(self, trainer: Trainer, identity: RunIdentity) -> None:
        """Write the checkpoint, the config and the model file."""
        state, settings = trainer.get_state(), get_training_settings(identity.config)
        if not torch.stack([value.isfinite().all().cpu() for value in state.values()]).all():
            raise self.build_divergence_error(trainer.step)
        header = msgspec.structs.asdict(identity) | {"config": settings, "step": trainer.step}
        write_tensors(self.checkpoint_path, "checkpoint", state, **header)
        write_file(self.config_path, yaml.safe_dump(settings, sort_keys=False, encoding="utf-8"))
        _save_model(trainer, identity.config, self.model_path)

    def build_divergence_error(self, step: int) -> TrainingError:
        return TrainingError(
            f"the loss or weights are not finite at step {step}; the last valid checkpoint is kept in "
            f"{self.path}. Try a lower optimizer.lr or --precision fp32"
        )

    def _parse_header(self, header: dict[str, Any]) -> tuple[RunIdentity, int]:
        try:  # Keys that were added since it was written get their defaults.
            return msgspec.convert(header, RunIdentity), msgspec.convert(header.get("step"), NonNegativeInt)
        except msgspec.ValidationError as error:
            raise ModelError(f"{self.checkpoint_path} is damaged: its header is invalid") from error


def _save_model(trainer: Trainer, config: Config, path: Path) -> None:
    settings = get_training_settings(config)
    # Model files are shared, so they must not reveal local paths.
    del settings["vgg"], settings["vit"]
    del settings["data"]["content"], settings["data"]["style"], settings["train"]["init"]
    save_model(trainer.objective.network, path, config=settings, step=trainer.step)
