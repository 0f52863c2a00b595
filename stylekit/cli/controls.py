"""The flags that control the stylized image, for every command that runs a model.

`--size` and `--model` are not among them, since their meaning differs between commands.
"""

from typing import get_args

import click

from stylekit.cli.completion import PATH_STRING, complete_style
from stylekit.cli.help import combine_options, create_option_group
from stylekit.config.schema import FaceMode, MatcherName, Mode, StylizeConfig

# For `resolve_config`. These are the settings that change a still image's pixels.
_CONTROLS = "mode strength stroke detail seed keep_color blend mask invert_mask region refine matcher"
_CONTROLS += " faces detail_mask"
CONTROL_KEYS = {name: f"stylize.{name}" for name in _CONTROLS.split()}

_DEFAULT = StylizeConfig()
control_option = create_option_group("Controls")
_mask_option = create_option_group("Masks and blends")

# The config parses the values of strength, stroke, detail and seed, which may be lists.
add_control_options = combine_options(
    control_option(
        "--mode",
        type=click.Choice(get_args(Mode)),
        help="photo transfers only the style's tone and color.  [default: paint]",
    ),
    control_option(
        "--strength",
        metavar="X",
        help=f"From 0, the unchanged content, to 1.  [default: {_DEFAULT.strength:g}]",
    ),
    control_option(
        "--stroke",
        metavar="X",
        help=f"The strokes' scale factor, from 0.25 to 4.  [default: {_DEFAULT.stroke:g}]",
    ),
    control_option(
        "--detail", metavar="X", help=f"From 0, abstract, to 1, faithful.  [default: {_DEFAULT.detail:g}]"
    ),
    control_option(
        "--seed", metavar="N", help=f"The random seed for the strokes.  [default: {_DEFAULT.seed}]"
    ),
    control_option(
        "--faces",
        type=click.Choice(get_args(FaceMode)),
        help="Finer strokes and believable skin on faces.  [default: auto]",
    ),
    control_option("--keep-color/--no-keep-color", default=None, help="Keep the content's colors."),
    control_option(
        "--refine", metavar="STEPS", type=int, help="Run STEPS of gradient descent on the VGG style loss."
    ),
    control_option(
        "--matcher",
        type=click.Choice(get_args(MatcherName)),
        help="The feature statistics to match.  [default: the model's]",
    ),
    _mask_option(
        "--mask", metavar="MASK", type=PATH_STRING, help="Stylize only where the image MASK is white."
    ),
    _mask_option("--invert-mask/--no-invert-mask", default=None, help="Stylize where the mask is black."),
    _mask_option(
        "--detail-mask", metavar="MASK", type=PATH_STRING, help="Use finer strokes where MASK is white."
    ),
    _mask_option(
        "--region",
        metavar="MASK STYLE",
        type=(str, str),
        multiple=True,
        shell_complete=complete_style,
        help="Use STYLE where MASK is white. May be repeated.",
    ),
    _mask_option(
        "--blend",
        metavar="STYLE WEIGHT",
        type=(str, float),
        multiple=True,
        shell_complete=complete_style,
        help="Blend in STYLE with a weight from 0 to 1. May be repeated.",
    ),
)
