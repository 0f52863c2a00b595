"""Leave-one-domain-out evaluation of a classifier on a DIRECTORY of domain/class/image.

Prints each run's accuracy to stderr, and then a table of means and standard deviations over the seeds.
"""

from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Literal

import click
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models
from torchvision.transforms import v2

from stylekit import EFDMix, StylekitError
from stylekit.config.loading import load_section, parse_assignment
from stylekit.config.schema import (
    Device,
    Fraction,
    MatcherName,
    NonNegativeInt,
    PositiveInt,
    Section,
    Side,
    Weight,
)
from stylekit.image.alpha import flatten_alpha
from stylekit.io.image.discovery import find_images
from stylekit.io.image.loading import load_draft
from stylekit.models.pretrained import read_weights
from stylekit.models.vgg import IMAGENET_MEAN, IMAGENET_STD
from stylekit.utils.devices import autocast, select_device, select_gradient_dtype

Method = Literal["none", MatcherName]
type Example = tuple[Path, int, int]  # An image, its class and its domain.


class Protocol(Section, frozen=True):
    methods: tuple[Method, ...] = ("none", "adain", "efdm")
    seeds: tuple[NonNegativeInt, ...] = (0, 1, 2, 3, 4)
    weights: str = "timm/resnet18.tv_in1k"  # A ResNet-18 on the Hugging Face hub, or a file.
    layers: tuple[str, ...] = ("layer1", "layer2", "layer3")
    across_domains: bool = False
    p: Fraction = 0.5
    alpha: Weight = 0.1
    size: Side = 224
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 64
    lr: Weight = 1e-3
    momentum: Fraction = 0.9
    weight_decay: Weight = 5e-4
    workers: NonNegativeInt = 4
    device: Device = "auto"


class DomainDataset(Dataset[tuple[Tensor, int, int]]):
    def __init__(self, examples: list[Example], size: int, augment: bool) -> None:
        shift = v2.RandomApply([v2.Resize([round(1.125 * size)] * 2), v2.RandomCrop(size)])
        augmentations = [shift, v2.RandomHorizontalFlip()] if augment else []
        as_tensor = v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)
        self.examples, self.size = examples, size
        self.transform = v2.Compose([*augmentations, v2.Resize([size] * 2), *as_tensor])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        path, label, domain = self.examples[index]
        return self.transform(flatten_alpha(load_draft(path, self.size))), label, domain


def find_examples(directory: Path) -> tuple[list[str], list[Example]]:
    paths = {path: path.relative_to(directory).parts for path in find_images(directory)}
    domains = sorted({parts[0] for parts in paths.values()})
    if len(domains) < 2 or any(len(parts) < 3 for parts in paths.values()):
        raise StylekitError(f"{directory} must contain domain/class/image, with two domains or more")
    classes = sorted({parts[1] for parts in paths.values()})
    return domains, [
        (path, classes.index(parts[1]), domains.index(parts[0])) for path, parts in paths.items()
    ]


def build_classifier(weights: str, class_count: int) -> nn.Module:
    model = models.resnet18()
    file = weights if Path(weights).is_file() else hf_hub_download(weights, "model.safetensors")
    model.load_state_dict(read_weights(Path(file)))
    model.fc = nn.Linear(model.fc.in_features, class_count)
    return model


def train_and_test(
    examples: list[Example], held_out: int, method: Method, seed: int, protocol: Protocol
) -> float:
    """The final model's accuracy on the `held_out` domain, in percent."""
    torch.manual_seed(seed)
    device = select_device(protocol.device)
    dtype = torch.bfloat16 if select_gradient_dtype("auto", device) == torch.bfloat16 else torch.float32
    model = build_classifier(protocol.weights, 1 + max(label for _, label, _ in examples))
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    mixer = EFDMix(p=0) if method == "none" else EFDMix(protocol.p, protocol.alpha, method)
    mixer.attach(model, protocol.layers)

    def create_loader(training: bool) -> DataLoader[tuple[Tensor, int, int]]:
        dataset = DomainDataset(
            [e for e in examples if (e[2] != held_out) == training], protocol.size, training
        )
        size = min(protocol.batch_size, len(dataset))
        return DataLoader(dataset, size, training, num_workers=protocol.workers, drop_last=training)

    def compute_logits(images: Tensor) -> Tensor:
        with autocast(device, dtype):
            return model(images.to(device, memory_format=torch.channels_last)).float()

    batches = create_loader(training=True)
    optimizer = torch.optim.SGD(
        model.parameters(), protocol.lr, protocol.momentum, weight_decay=protocol.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, protocol.epochs * len(batches))
    for _ in range(protocol.epochs):
        for images, labels, domains in batches:
            mixer.domains = domains if protocol.across_domains else None
            optimizer.zero_grad()
            nn.functional.cross_entropy(compute_logits(images), labels.to(device)).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.no_grad():
        correct = [
            compute_logits(images).argmax(1).cpu() == labels
            for images, labels, _ in create_loader(training=False)
        ]
    return 100 * torch.cat(correct).float().mean().item()


def compare_methods(directory: Path, protocol: Protocol) -> None:
    domains, examples = find_examples(directory)
    results: dict[Method, list[list[float]]] = {method: [[] for _ in domains] for method in protocol.methods}
    for seed, (index, domain), method in product(protocol.seeds, enumerate(domains), results):
        results[method][index].append(result := train_and_test(examples, index, method, seed, protocol))
        click.echo(f"seed {seed}, {domain} left out, {method}: {result:.2f}", err=True)

    click.echo(f"| Mixing | {' | '.join(domains)} | Mean |\n{'|---' * (len(domains) + 2)}|")
    for method, columns in results.items():
        columns = [*columns, [mean(seed_results) for seed_results in zip(*columns, strict=True)]]
        cells = (f"{mean(runs):.1f}" + (f" ± {stdev(runs):.1f}" if runs[1:] else "") for runs in columns)
        click.echo(f"| {method} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--config", metavar="FILE", help="Changes to the paper's protocol, such as pacs.yaml.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True)
def main(directory: Path, config: str | None, assignments: tuple[str, ...]) -> None:
    try:
        compare_methods(directory, load_section(Protocol, config, dict(map(parse_assignment, assignments))))
    except StylekitError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
