"""Every config key, with its type, range and default. `docs/configuration.md` is the user reference."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from stylekit.config.units import DEFAULT_PRINT_DPI, parse_shape

MatcherName = Literal["efdm", "hm", "adain", "adamean", "adastd"]
FaceMode = Literal["auto", "off"]
LookMode = Literal["shared", "each"]
Mode = Literal["paint", "photo"]
OutputFormat = Literal[
    "jpg", "jpeg", "png", "webp", "avif", "tif", "tiff", "bmp", "gif", "mp4", "mov", "webm", "mkv", "cube"
]  # fmt: skip
Precision = Literal["auto", "fp32", "bf16", "fp16"]
VGGName = Literal["vgg16", "vgg19"]
VGGLayer = Literal[
    "relu1_1", "relu1_2", "relu2_1", "relu2_2",
    "relu3_1", "relu3_2", "relu3_3", "relu4_1", "relu4_2", "relu4_3"
]  # fmt: skip
VGGLayers = Annotated[tuple[VGGLayer, ...], Meta(min_length=1)]
DEVICE_PATTERN = r"^(auto|cpu|mps|cuda(:\d{1,3})?)$"
Device = Annotated[str, Meta(pattern=DEVICE_PATTERN)]
PositiveInt = Annotated[int, Meta(ge=1, le=2**63 - 1)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Weight = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Side = Annotated[int, Meta(ge=32, le=4096)]
Quality = Annotated[int, Meta(ge=1, le=100)]
ChannelCount = Annotated[int, Meta(ge=4, le=1024)]
BlockCount = Annotated[int, Meta(ge=1, le=16)]

SWEEP_KEYS = "strength", "detail", "stroke", "seed"  # On a contact sheet, these accept a list of values.
CONTENT_LAYERS: VGGLayers = ("relu3_1", "relu4_1")
STYLE_LAYERS: VGGLayers = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping in a config file."""


class ModelConfig(Section, frozen=True):
    architecture: Literal["painter", "universal", "efdm", "cbam"] = "painter"
    """A key of `models.registry.ARCHITECTURES`."""
    matcher: MatcherName = "efdm"
    """The feature statistics to match. Also selects the `distribution` losses."""
    cbam: bool = True
    """Whether the network has CBAM attention. Ignored by `efdm`."""
    collage: bool = False
    """Whether a `universal` network takes the style's texture as an input."""
    residual: bool = False
    """Whether a `painter` predicts a correction to the recolored content, without covariance matching."""
    revision: Annotated[int, Meta(ge=1, le=3)] = 3
    """The version of the fixed stages around the network. Format 6 has 2, and earlier ones 1."""
    encoder: VGGName = "vgg19"
    """The frozen encoder of `efdm`."""
    widths: tuple[ChannelCount, ChannelCount, ChannelCount] = (32, 64, 128)
    """Channels at each resolution, finest first. Ignored by `efdm`."""
    blocks: tuple[BlockCount, BlockCount, BlockCount] = (1, 2, 2)
    """The decoder's residual blocks at each resolution."""
    hidden: tuple[ChannelCount, ChannelCount, ChannelCount] | None = None
    """Channels inside those blocks. By default, `widths` for `universal`, and half that for `painter`."""


class DataConfig(Section, frozen=True):
    content: tuple[str, ...] | str = ()
    """Content images, or directories that are searched recursively."""
    style: tuple[str, ...] | str = ()
    """Style images, or directories that are searched recursively."""
    crop: Side = 256
    """The side of the random square crops, in pixels."""
    content_size: tuple[Side, Side] = (320, 640)
    """The range from which a content image's short side is sampled, log-uniformly, before cropping."""
    style_size: tuple[Side, Side] = (320, 640)
    """The same for a style image."""
    crop_style: bool = True
    """If false, `style` must be one image, which is used uncropped."""
    augment_content: bool = True
    """Add flips, grayscale images, and synthetic logos and product shots."""
    augment_style: bool = True
    """Add color and orientation changes, and synthetic drawings, brushwork and shapes."""
    reuse: Annotated[int, Meta(ge=1, le=1024)] = 1
    """The number of steps that use each image, in different pairs. Its VGG features are computed once."""
    workers: NonNegativeInt = 4
    """Loader threads, capped at the core count. At 0, the training thread loads the images."""


class LossWeights(Section, frozen=True):
    """A term with weight 0 is not computed."""

    content: Weight = 0
    """MSE to the content's features."""
    matched_content: Weight = 0
    """MSE to the matched features at relu4_1. Only for `efdm`."""
    standardised_content: Weight = 0
    """MSE to the content's features, with each channel standardized."""
    correlation: Weight = 0
    """(1 - r)², where r is the correlation with the content's features."""
    broad_correlation: Weight = 0
    """`correlation` at half resolution, on `broad_layers`."""
    semantic: Weight = 0
    """The cosine distance to the content's ViT patch tokens, in grayscale."""
    painted: Weight = 0
    """The cross-entropy of a fixed linear probe that tells a painting's ViT tokens from a photo's."""
    structure: Weight = 0
    """1 minus SSIM's contrast-structure factor, on luma."""
    outline: Weight = 0
    """1 minus the local correlation with the content's luma, at several scales."""
    halo: Weight = 0
    """Gradients in flat regions next to the content's edges."""
    blotch: Weight = 0
    """Mid-frequency texture where the content has smooth skin."""
    gram: Weight = 0
    """MSE between Gram matrices divided by C·H·W."""
    gram_root: Weight = 0
    """The fourth root of the MSE between Gram matrices divided by H·W."""
    gram_share: Weight = 0
    """The Gram distance to the style, relative to the content's own."""
    broad_gram_share: Weight = 0
    """`gram_share` at half resolution, on `broad_layers`."""
    distribution: Weight = 0
    """The style loss of `model.matcher`."""
    distribution_root: Weight = 0
    """The square root of `distribution`, on a subsample of positions."""
    colour: Weight = 0
    """The square root of the sliced EFDM loss on pixel colors."""
    reconstruction: Weight = 0
    """The L1 error of the style's reconstruction. Only for `universal`."""
    distillation: Weight = 0
    """MSE of a 1x1 head that predicts VGG's relu4_1 from the bottleneck. Only for `universal`."""
    out_of_range: Weight = 0
    """The distance of pixel values from the range 0..1."""
    grid: Weight = 0
    """The amplitude of checkerboard artifacts, at full and half resolution."""


class LossConfig(Section, frozen=True):
    normalise: bool = True
    """Rescale VGG's filters so that the mean activation is about 1."""
    repaint: bool = True
    """If false, a `painter` is trained at half resolution, without its upscaler."""
    content_layers: VGGLayers = CONTENT_LAYERS
    """The VGG layers of the content terms."""
    style_layers: VGGLayers = STYLE_LAYERS
    """The VGG layers of the Gram and distribution terms."""
    broad_layers: VGGLayers = ("relu4_1",)
    """The VGG layers of the `broad_` terms."""
    weights: LossWeights = LossWeights()
    """The weight of each term."""


class OptimizerConfig(Section, frozen=True):
    lr: Weight = 1e-3
    """Adam's peak learning rate."""
    muon_lr: Weight = 0
    """Muon's peak learning rate, for the hidden convolutions. At 0, Adam trains them too."""
    clip: Weight = 0
    """The maximum gradient norm. 0 disables clipping."""
    warmup: NonNegativeInt = 0
    """The number of steps of linear warmup."""
    cooldown: Fraction = 0
    """The final fraction of `train.steps`, over which the learning rate decays linearly to 0."""
    inverse_decay: Weight = 0
    """The learning rate is divided by `1 + inverse_decay * step`."""


class TrainConfig(Section, frozen=True):
    steps: PositiveInt = 160_000
    """The total step count, including steps before a resume. A larger value extends an existing run."""
    batch_size: Annotated[int, Meta(ge=1, le=4096)] = 8
    """Image pairs per step and rank."""
    seed: NonNegativeInt = 0
    """Seeds the initial weights and the data sampling."""
    init: str | None = None
    """A model file or run directory that supplies the initial weights, or "default"."""
    log_every: PositiveInt = 50
    """Steps between log entries."""
    save_every: PositiveInt = 500
    """Steps between checkpoints."""


class StylizeConfig(Section, frozen=True):
    """The field names are part of each output's fingerprint."""

    model: str | None = None
    """A model file, run directory or export directory. By default, the bundled model."""
    matcher: MatcherName | None = None
    """The statistics to match. By default, those that the model was trained with."""
    strength: Fraction = 1.0
    """From 0, the unchanged content, to 1, the full effect."""
    detail: Fraction = 0.56
    """From 0, abstract, to 1, faithful to the content's fine detail."""
    seed: NonNegativeInt = 0
    """Each seed gives another arrangement of the strokes."""
    keep_color: bool = False
    """Take only luma from the stylized image."""
    size: Annotated[int, Meta(ge=1, le=15_000)] | str | None = None
    """The output's short side in pixels, or a shape to crop to, such as "1920x1080" or "40x60cm"."""
    stroke: Annotated[float, Meta(ge=0.25, le=4)] = 1.0
    """The scale factor of the strokes."""
    blend: tuple[tuple[str, Fraction], ...] = ()
    """Further (style, weight) pairs. The main style gets the remaining weight."""
    mask: str | None = None
    """Stylize only where this image is white or, if it has transparency, opaque."""
    region: tuple[tuple[str, str], ...] = ()
    """(mask, style) pairs. Later regions cover earlier ones."""
    refine: Annotated[int, Meta(ge=0, le=10_000)] = 0
    """Steps of gradient descent on the VGG style loss."""
    mode: Mode = "paint"
    """In "photo" mode, only the style's tone and color are transferred."""
    invert_mask: bool = False
    """Stylize only outside `mask`."""
    dpi: Annotated[float, Meta(ge=1, le=65_535)] | None = None
    """The resolution to record in the output."""
    keep_metadata: bool = False
    """Copy the author, copyright, camera and date. A location is never copied."""
    start: Annotated[float, Meta(ge=0, le=10**6)] = 0.0
    """The time in a video at which to start, in seconds."""
    duration: Annotated[float, Meta(gt=0, le=10**6)] | None = None
    """The length of video to stylize, in seconds."""
    fps: Annotated[float, Meta(gt=0, le=10**6)] | None = None
    """The maximum frame rate of a video."""
    sheet: str | None = None
    """The path of a contact sheet to write instead of separate outputs."""
    faces: FaceMode = "auto"
    """With "auto", faces get finer strokes and a believable skin color."""
    detail_mask: str | None = None
    """Finer strokes wherever this image is white or, if it has transparency, opaque."""
    look: LookMode = "shared"
    """In photo mode, several contents get one "shared" color transform, or "each" is fitted separately."""
    format: OutputFormat | None = None
    """The format of outputs whose names are derived. By default, the content's."""
    quality: Quality | None = None
    """The encoder's quality. Lossless formats ignore it."""
    max_bytes: Annotated[int, Meta(ge=1, le=10**15)] | None = None
    """The maximum size of each output file. Quality is reduced first, then frame rate, then size."""
    sweep: tuple[tuple[str, tuple[int | float, ...]], ...] = ()
    """Not a config key: each of `SWEEP_KEYS` that was given several values, with those values."""

    @property
    def short_side(self) -> int | None:
        return self.size if isinstance(self.size, int) else None

    @property
    def exact_size(self) -> tuple[int, int] | None:
        """The output's width and height in pixels, if `size` is a shape."""
        return parse_shape(self.size).to_pixels(self.dpi) if isinstance(self.size, str) else None

    @property
    def output_dpi(self) -> float | None:
        is_physical = isinstance(self.size, str) and parse_shape(self.size).unit
        return self.dpi or (DEFAULT_PRINT_DPI if is_physical else None)

    def __post_init__(self) -> None:
        if (total_weight := sum(weight for _, weight in self.blend)) > 1 + 1e-6:
            raise ValueError(f"the blend weights add up to {total_weight:g}; the maximum is 1")
        if self.invert_mask and not self.mask:
            raise ValueError("invert_mask needs a mask")
        if self.mode == "photo":
            for name in ("detail", "seed", "stroke", "refine", "detail_mask"):
                if (value := dict(self.sweep).get(name, getattr(self, name))) != getattr(
                    StylizeConfig(), name
                ):
                    raise ValueError(f"{name} is {value}, but it applies only to paint mode, not photo mode")


class EvaluateConfig(Section, frozen=True):
    models: tuple[str, ...] = ()
    """The models to run and score."""
    outputs: tuple[str, ...] = ()
    """Directories of existing outputs to score."""
    pairs: str | None = None
    """A text file that lists the (content, style) pairs. By default, every pair is scored."""
    size: Side = 512
    """The image size at which the metrics are computed, in pixels."""
    held_out: bool = False
    """Add the metrics of ResNet-50 and DINOv2."""
    jpeg: Quality | None = None
    """Score the results after JPEG compression at this quality."""


class Config(Section, frozen=True):
    device: Device = "auto"
    """One of auto (CUDA if it is usable, else the CPU), cpu, mps, cuda and cuda:N."""
    precision: Precision = "auto"
    """The networks' floating-point type. "auto" selects half precision where it is faster."""
    compile: bool = False
    """Use `torch.compile`."""
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """CPU threads. By default, one for each core."""
    vgg: str | None = None
    """A file of torchvision's VGG weights, to use instead of the download."""
    vit: str | None = None
    """The same for timm's ViT-S/16, which the `semantic` and `painted` losses use."""
    model: ModelConfig = ModelConfig()
    """The network to train."""
    data: DataConfig = DataConfig()
    """The training images."""
    loss: LossConfig = LossConfig()
    """The training objective."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """The optimizers and the learning rate schedule."""
    train: TrainConfig = TrainConfig()
    """The training loop."""
    stylize: StylizeConfig = StylizeConfig()
    """The controls of `stylekit stylize`."""
    evaluate: EvaluateConfig = EvaluateConfig()
    """The inputs of `stylekit evaluate`."""
    explicit_model_keys: frozenset[str] = frozenset()
    """Not a config key: `load_config` records which `model` keys were stated. A run inherits the others."""
