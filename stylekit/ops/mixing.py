"""EFDMix: matching as a training-time augmentation, which teaches a classifier to ignore style."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from stylekit.config.schema import MatcherName
from stylekit.errors import ConfigError
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching import MATCHERS, compute_mean_std, straight_through
from stylekit.ops.matching.sorting import argsort_values
from stylekit.utils.devices import to_device


class EFDMix(nn.Module):
    """Interpolates each sample's features with their match to another sample's distribution.

    Partners are random, or come from another domain while `domains` has a label for each sample of the batch.

    Args:
        p: The probability of mixing, for each call.
        alpha: A sample's own weight is drawn from Beta(`alpha`, `alpha`).
        matcher: The statistics to match. "adain" gives MixStyle.
        channel_dim: The dimension of the channels; -1 for a transformer's tokens.
    """

    def __init__(
        self, p: float = 0.5, alpha: float = 0.1, matcher: MatcherName = "efdm", channel_dim: int = 1
    ) -> None:
        super().__init__()
        if not 0 <= p <= 1 or not alpha > 0:
            raise ConfigError(f"EFDMix needs p from 0 to 1 and alpha above 0, not p={p} and alpha={alpha}")
        if matcher not in MATCHERS:
            raise ConfigError(f"matcher is {matcher!r}: expected one of {', '.join(MATCHERS)}")
        self.p, self.alpha, self.matcher, self.channel_dim = p, alpha, matcher, channel_dim
        self.domains: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self._maybe_mix(x) if self.training else x

    def attach(self, model: nn.Module, layers: Iterable[str]) -> list[RemovableHandle]:
        """Mix the output of each named layer whenever that layer is in training mode."""
        modules, layers = dict(model.named_modules(remove_duplicate=False)), list(layers)
        if missing := [name for name in layers if name not in modules]:
            children = ", ".join(name for name, _ in model.named_children())
            raise ConfigError(f"the model has no layer {missing[0]!r}; its children are {children}")
        return [modules[name].register_forward_hook(self._run_hook) for name in layers]

    def extra_repr(self) -> str:
        return f"p={self.p}, alpha={self.alpha}, matcher={self.matcher}"

    def _run_hook(self, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return self._maybe_mix(output) if layer.training else output

    def _maybe_mix(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.ndim < 3:
            raise ConfigError("EFDMix needs a layer whose output is one tensor, with channels and positions")
        # Sampled on the CPU to avoid a device synchronization, and by torch so that its seed applies.
        if torch.rand(()) >= self.p:
            return x
        own_weights = torch.distributions.Beta(self.alpha, self.alpha).sample((len(x),))
        mixed = mix_features(
            x.movedim(self.channel_dim, 1), self._sample_partners(len(x)), own_weights, self.matcher
        )
        return mixed.movedim(1, self.channel_dim)

    def _sample_partners(self, batch_size: int) -> Tensor:
        if self.domains is None:
            return torch.randperm(batch_size)
        if self.domains.shape != (batch_size,):
            shape = tuple(self.domains.shape)
            raise ConfigError(
                f"EFDMix.domains has shape {shape}: expected one label for each of {batch_size} samples"
            )
        domains = self.domains.cpu()
        # In a batch from a single domain, partners are random.
        return (torch.rand(batch_size, batch_size) + 2 * (domains[:, None] != domains)).argmax(1)


def mix_features(x: Tensor, partners: Tensor, own_weights: Tensor, matcher: MatcherName = "efdm") -> Tensor:
    """Interpolate sample i, weighted by `own_weights[i]`, with its match to sample `partners[i]`."""
    partners, shape = to_device(partners, x.device), (*x.shape[:2], *[1] * (x.ndim - 2))
    partner_weights = to_device(1 - own_weights, x.device).to(x).view(-1, 1, *shape[2:])
    if matcher == "efdm":
        return x.addcmul(partner_weights, _match_within_batch(x, partners) - x.detach())
    # MixStyle holds its statistics constant, so the gradient is the gain alone.
    detached, surrogate = x.detach(), x
    if (switches := MATCHER_SWITCHES[matcher]).uses_std and not switches.uses_ranks:
        std = compute_mean_std(detached)[1]
        surrogate = x * (std[partners] / std).to(x).view(shape)
    return x.lerp(
        straight_through(MATCHERS[matcher](detached, detached[partners]), surrogate), partner_weights
    )


def _match_within_batch(x: Tensor, partners: Tensor) -> Tensor:
    """`efdm(x.detach(), x[partners])` with one sort, since both sides are the same samples."""
    rows = x.flatten(2).contiguous()
    order = argsort_values(rows)
    sources = torch.empty_like(order).scatter_(2, order, order.index_select(0, partners))
    return rows.index_select(0, partners).gather(2, sources).view_as(x)
