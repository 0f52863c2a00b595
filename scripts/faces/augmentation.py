"""Compose augmented training batches on the device."""

import math
import random
from collections import deque

import torch
from torch import Tensor
from torch.nn import functional

from faces.data import CELL_SIZES, CROP_CONTEXT, TrainingData

IMAGE_SIZE = 256
# Per cell size: the probability that a cell holds a crop, and the largest face size in cells.
PASTE_PROBABILITIES = {32: 0.2, 64: 0.36, 128: 0.42, 256: 0.3}
MAX_FACE_FRACTIONS = {32: 0.62, 64: 0.62, 128: 0.62, 256: 0.85}


class BatchGenerator:
    """Produce images with boxes (x, y, size, state) in pixels; see TrainingData for the states."""

    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self.device = data.scenes.device
        self.skin_absorption = torch.tensor([0.85, 1.05, 1.15], device=self.device).view(1, 3, 1, 1)
        self.luma = torch.tensor([0.3, 0.59, 0.11], device=self.device).view(1, 3, 1, 1)
        self.probes = torch.tensor(
            [[0, 0], [-0.25, -0.2], [0.25, -0.2], [-0.2, 0.25], [0.2, 0.25]], device=self.device
        )

    def sample_uniform(self, count: int, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1, device=self.device).uniform_(low, high)

    def sample_normal(self, count: int, deviation: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1, device=self.device).normal_(0, deviation)

    def sample_flags(self, count: int, probability: float) -> Tensor:
        return torch.empty(count, 1, 1, 1, device=self.device).bernoulli_(probability)

    def sample_indices(self, table: Tensor, count: int) -> Tensor:
        return table[torch.randint(len(table), (count,), device=self.device)]

    def sample_field(self, count: int, channels: int, resolution: int, side: int) -> Tensor:
        """Return smooth Gaussian noise, interpolated from resolution to side."""
        noise = torch.randn(count, channels, resolution, resolution, device=self.device)
        # A matrix product, because CUDA's interpolate loops serially over the batch.
        position = torch.linspace(0, resolution - 1, side, device=self.device)[:, None]
        basis = (1 - (position - torch.arange(resolution, device=self.device)).abs()).clamp(min=0)
        return basis @ noise @ basis.T

    def build_coordinates(self, side: int) -> tuple[Tensor, Tensor]:
        """Return broadcastable x and y pixel centers in -1..1."""
        axis = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=self.device)
        return axis.view(1, 1, 1, side), axis.view(1, 1, side, 1)

    def render_scenes(self, count: int) -> tuple[Tensor, Tensor]:
        """Return scaled, rotated, squashed and mirrored scene crops with their boxes."""
        indices = self.sample_indices(self.data.scene_indices, count)
        width, height = self.data.extents[indices][:, :, None, None].split(1, 1)
        scale = self.sample_uniform(count, math.log(0.33), math.log(1.2)).exp()
        squash = self.sample_normal(count, 0.08).exp()
        scale_x, scale_y = scale * squash * (2 * self.sample_flags(count, 0.5) - 1), scale / squash
        angle = self.sample_normal(count, 0.2)
        cosine, sine = angle.cos(), angle.sin()
        center_x = self.sample_uniform(count, -1, 1) * (width - scale).clamp(min=0.1)
        center_y = self.sample_uniform(count, -1, 1) * (height - scale).clamp(min=0.1)
        x, y = self.build_coordinates(IMAGE_SIZE)
        x, y = x * scale_x, y * scale_y
        source_x = (cosine * x + center_x - sine * y) / width
        source_y = (sine * x + center_y + cosine * y) / height
        grid = torch.stack([source_x[:, 0], source_y[:, 0]], -1)
        # Border padding, because a reflection would duplicate faces without their labels.
        images = functional.grid_sample(
            self.data.scenes[indices].float(), grid, padding_mode="border", align_corners=False
        )
        x, y, size, state = self.data.boxes[indices][:, None].split(1, -1)
        x, y, half = x - center_x, y - center_y, IMAGE_SIZE / 2
        box_x = ((cosine * x + sine * y) / scale_x + 1) * half
        box_y = ((cosine * y - sine * x) / scale_y + 1) * half
        return images / 255, torch.cat([box_x, box_y, size / scale * half, state], -1)[:, 0]

    def augment_heads(self, pixels: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Vary skin tone, lighting and occlusion; x and y are in face sizes from the center."""
        count = len(pixels)
        darkening = self.sample_flags(count, 0.35) * self.sample_uniform(count, 0.2, 1.1)
        darkening = darkening * ((1.1 - torch.hypot(x, 0.75 * y)) * 3).clamp(0, 1)
        lighting = (x * self.sample_normal(count, 1.5) + y * self.sample_normal(count, 0.8)).tanh()
        gain = lighting * self.sample_uniform(count, 0, 0.8).square() - 0.05
        gain = gain + (self.sample_normal(count, 0.15) + self.sample_normal(count, 0.04, 3))
        gamma = self.sample_normal(count, 0.15).exp()
        pixels = pixels.clamp(min=1e-4) ** gamma * (gain - darkening * self.skin_absorption).exp()
        lens = torch.hypot((x.abs() - 0.2) / 0.17, (y + 0.22) / self.sample_uniform(count, 0.1, 0.14))
        opacity = self.sample_flags(count, 0.08) * self.sample_uniform(count, 0.5, 0.95)
        pixels = pixels * (1 - opacity * ((1.1 - lens) * 5).clamp(0, 1))
        offset_x = (x - self.sample_uniform(count, -0.6, 0.6)) / self.sample_uniform(count, 0.1, 0.45)
        offset_y = (y - self.sample_uniform(count, -0.7, 0.7)) / self.sample_uniform(count, 0.1, 0.35)
        occluder = ((1 - torch.hypot(offset_x, offset_y)) * 8).clamp(0, 1)
        return torch.lerp(
            pixels.clamp(0, 1),
            pixels.roll(1, 0).flip(2).clamp(0, 1),
            occluder * self.sample_flags(count, 0.25),
        )

    def warp_to_polar(self, x: Tensor, y: Tensor, enabled: Tensor) -> tuple[Tensor, Tensor]:
        """Turn a crop's center into rings and spokes, since wheels and signs are common false alarms."""
        count = len(x)
        radius = torch.hypot(x * self.sample_uniform(count, 0.9, 1.5), y)
        spokes = (torch.atan2(y, x) * self.sample_uniform(count, 1, 9).floor()).cos()
        amplitude = self.sample_uniform(count, -0.5, 1).clamp(min=0) * (radius < 0.45)
        inside = enabled & (radius < self.sample_uniform(count, 0.5, 0.9))
        return (
            torch.where(inside, (radius - 0.4) * self.sample_uniform(count, 1, 3), x),
            torch.where(inside, spokes * amplitude * radius * 2 + self.sample_normal(count, 0.4), y),
        )

    def render_layer(self, batch_size: int, cell_size: int) -> tuple[Tensor, Tensor]:
        """Return an RGBA layer with at most one head or non-face crop per cell, and its boxes."""
        cells = IMAGE_SIZE // cell_size
        cell_count = batch_size * cells**2
        # The density varies per image, so that some scenes remain nearly unmodified.
        density = self.sample_uniform(batch_size, -0.3, 2).repeat_interleave(cells**2, 0)
        enabled = (self.sample_uniform(cell_count, 0, 1) < density * PASTE_PROBABILITIES[cell_size]).flatten()
        enabled[0] = True  # The operations below need at least one cell.
        count = int(enabled.sum())
        is_face = self.sample_flags(count, 0.55)
        indices = torch.where(
            is_face.flatten() > 0,
            self.sample_indices(self.data.head_indices, count),
            self.sample_indices(self.data.negative_indices, count),
        )
        log_fraction = math.log(MAX_FACE_FRACTIONS[cell_size])
        size = 2 * self.sample_uniform(count, math.log(0.31), log_fraction).exp()
        center = self.sample_uniform(count, -1, 1, 2) * (1 - 0.8 * size).clamp(min=0.05)
        angle = self.sample_normal(count, 0.2) * (1 + 1.5 * self.sample_flags(count, 0.2))
        cell_x, cell_y = self.build_coordinates(cell_size)
        x, y = (cell_x - center[:, :1]) / size, (cell_y - center[:, 1:]) / size
        cosine, sine = angle.cos(), angle.sin()
        x, y = cosine * x - sine * y, sine * x + cosine * y
        depth = 1 + x * self.sample_normal(count, 0.15) + y * self.sample_normal(count, 0.12)
        depth = depth.clamp(min=0.5)
        squash = (self.sample_normal(count, 0.09) + 0.02).exp()
        x = x / depth * (squash * (2 * self.sample_flags(count, 0.5) - 1))
        y = y / depth / squash
        warp = self.sample_field(count, 3, 6, cell_size)
        # The horizontal displacement of the face's center approximates yaw.
        yaw = self.sample_normal(count, 0.07) * (1 - 4 * x.square()).clamp(min=0)
        x, y = x + yaw + 0.015 * warp[:, :1], y + 0.015 * warp[:, 1:2]
        is_round = (is_face == 0) & (self.sample_flags(count, 0.4) > 0)
        source_x, source_y = self.warp_to_polar(x, y, is_round)
        grid = torch.stack([source_x[:, 0], source_y[:, 0]], -1) * (2 / CROP_CONTEXT)
        crops = self.data.crops[cell_size][indices].float()
        pixels = functional.grid_sample(crops, grid, padding_mode="border", align_corners=False)
        pixels = self.augment_heads(pixels / 255, x, y)
        radius = self.sample_uniform(count, 0.55, 1.15) * (1 + 0.12 * warp[:, 2:])
        alpha = (radius - torch.hypot(x, 0.78 * (y + 0.08))) * self.sample_uniform(count, 5, 20)
        margin = (1 - torch.maximum(cell_x.abs(), cell_y.abs())) * 12
        alpha = torch.minimum(alpha, margin).clamp(0, 1)
        layer = pixels.new_zeros(cell_count, 4, cell_size, cell_size)
        layer[enabled] = torch.cat([pixels, alpha], 1)
        layer = layer.reshape(batch_size, cells, cells, 4, cell_size, -1)
        layer = layer.permute(0, 3, 1, 4, 2, 5).reshape(batch_size, 4, IMAGE_SIZE, IMAGE_SIZE)
        # The shift decorrelates face positions from the network's strides.
        shift_x, shift_y = random.randint(-16, 16), random.randint(-16, 16)
        layer = functional.pad(layer, (shift_x, -shift_x, shift_y, -shift_y))
        boxes = pixels.new_tensor([0, 0, 1, 0]).repeat(cell_count, 1)
        boxes[enabled] = torch.cat([torch.cat([center + 1, size], 1) * (cell_size / 2), is_face], 1).flatten(
            1
        )
        boxes = boxes.view(batch_size, cells, cells, 4)
        origins = torch.arange(cells, device=self.device) * cell_size
        boxes[..., 0] += origins + shift_x
        boxes[..., 1] += origins[:, None] + shift_y
        return layer, boxes.flatten(1, 2)

    def augment_images(self, images: Tensor) -> Tensor:
        """Vary color, exposure, sharpness and noise."""
        count = len(images)
        saturation = self.sample_uniform(count, 0.4, 1.4) * self.sample_flags(count, 0.8)
        gray = (images * self.luma).sum(1, keepdim=True)
        images = (gray + (images - gray) * saturation).clamp(1e-4, 1)
        exposure = self.sample_flags(count, 0.2) * self.sample_uniform(count, -1.4, 0)
        exposure = exposure + self.sample_normal(count, 0.18) + self.sample_normal(count, 0.07, 3)
        gain = (exposure + 0.12 * self.sample_field(count, 1, 7, IMAGE_SIZE)).exp()
        images = images ** self.sample_normal(count, 0.22).exp() * gain
        haze = self.sample_flags(count, 0.2) * self.sample_uniform(count, 0, 0.4)
        images = images * (1 - haze) + haze * self.sample_uniform(count, 0.2, 0.9)
        blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
        blur = self.sample_uniform(count, -1, 1) * self.sample_flags(count, 0.7)
        noise = torch.randn_like(images) * self.sample_uniform(count, 0, 0.32) ** 3
        return (torch.lerp(images, blurred, blur) + noise).clamp(0, 1)

    def generate_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return images (batch_size, 3, IMAGE_SIZE, IMAGE_SIZE) and boxes (batch_size, N, 4)."""
        images, boxes = self.render_scenes(batch_size)
        for cell_size in CELL_SIZES:
            layer, layer_boxes = self.render_layer(batch_size, cell_size)
            images = torch.lerp(images, layer[:, :3], layer[:, 3:])
            points = boxes[:, :, None, :2] + boxes[:, :, None, 2:3] * self.probes
            grid = points * (2 / IMAGE_SIZE) - 1
            coverage = functional.grid_sample(layer[:, 3:], grid, align_corners=False)[:, 0].mean(-1)
            # A partly covered face becomes an ignore region, and a fully covered one is removed.
            state = torch.where(coverage > 0.35, -boxes[..., 3].abs(), boxes[..., 3])
            boxes[..., 3] = state * (coverage < 0.9)
            boxes = torch.cat([boxes, layer_boxes], 1)
        return self.augment_images(images), boxes


class ReplayBuffer:
    """On a CPU, composing an image costs several training passes, so each is used `reuse` times."""

    def __init__(self, generator: BatchGenerator, reuse: int, capacity: int = 12_000) -> None:
        self.generator, self.reuse, self.call_count = generator, reuse, 0
        self.samples: deque[tuple[Tensor, Tensor]] = deque(maxlen=capacity)

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        if self.call_count % self.reuse == 0 or len(self.samples) < 20 * batch_size:
            images, boxes = self.generator.generate_batch(batch_size)
            self.samples.extend(zip((images * 255).round().byte(), boxes, strict=True))
        self.call_count += 1
        # Skewed towards recent samples, or the first ones would be used most.
        ages = [int(len(self.samples) * random.random() ** 1.5) for _ in range(batch_size)]
        images, boxes = map(torch.stack, zip(*(self.samples[-1 - age] for age in ages), strict=True))
        if random.random() < 0.5:
            images, boxes[..., 0] = images.flip(3), IMAGE_SIZE - boxes[..., 0]
        shift_x, shift_y = random.randint(-4, 4), random.randint(-4, 4)
        boxes[..., 0] += shift_x
        boxes[..., 1] += shift_y
        gain = self.generator.sample_normal(batch_size, 0.1) + self.generator.sample_normal(
            batch_size, 0.05, 3
        )
        return (images.roll((shift_y, shift_x), (2, 3)) * (gain.exp() / 255)).clamp_(0, 1), boxes
