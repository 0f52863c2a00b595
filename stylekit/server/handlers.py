"""The endpoints that process an image. They run on worker threads."""

import math
from functools import partial

from PIL import Image
from starlette.responses import Response

from stylekit.api import Stylizer
from stylekit.config.schema import StylizeConfig
from stylekit.image.masks import Mask
from stylekit.io.image.loading import load_image
from stylekit.io.image.mask_loading import load_mask
from stylekit.io.image.opening import check_size
from stylekit.io.image.saving import encode_image
from stylekit.server.errors import RequestError, convert_errors
from stylekit.server.fields import DECODE_FIELDS, MEDIA_TYPES, STYLIZE_FIELDS, build_controls, parse_options
from stylekit.server.forms import Form, Upload, require_upload
from stylekit.server.streams import MAX_FRAME_PIXELS, LiveStreams
from stylekit.server.style_cache import StyleCache
from stylekit.server.workers import Job

CONTENT_SIZE_HEADER, NOTES_HEADER = "X-Content-Size", "X-Notes"


class ImageHandlers:
    def __init__(self, stylizer: Stylizer, max_pixels: int) -> None:
        self._stylizer, self._max_pixels, self._styles = stylizer, max_pixels, StyleCache(stylizer)
        self.streams = LiveStreams()

    def stylize_image(self, form: Form, job: Job) -> Response:
        form.check_names(STYLIZE_FIELDS)
        options, content = self._load_content(form)

        def read_mask(upload: Upload) -> Mask:
            with convert_errors(upload.name):
                mask = load_mask(upload, self._max_pixels)
                mask.check_aspect_ratio(content.size, "content")
            return mask

        style_value = form.get_value("style")
        style = None if style_value is None else self._styles.encode_style("style", style_value)
        controls = build_controls(form, options, self._styles.encode_style, read_mask)
        with convert_errors(None, STYLIZE_FIELDS):
            if form.get_text("stream"):
                _check_frame_size(content, options)
                stylize_frames = partial(self._stylizer.stylize_frames, style=style, live=True, **controls)
                # The digest includes the stream's ID, and restarts the stream when a control changes.
                key = content.size, content.mode, form.compute_digest(excluded_name="content")
                result = self.streams.stylize_frame(key, content, stylize_frames)
            else:
                result = self._stylizer.stylize(content, style, on_progress=job.report_progress, **controls)
        return _build_response(result, content, options)

    def decode_image(self, form: Form, _: Job) -> Response:
        """Return the content upright and in sRGB, for a browser that cannot decode its format."""
        form.check_names(DECODE_FIELDS)
        options, content = self._load_content(form)
        if isinstance(options.size, str):
            raise RequestError(422, "size: expected the short side in pixels", "size")
        short_side = min(*content.size, options.size or min(content.size))
        return _build_response(load_image(content, short_side, self._max_pixels), content, options)

    def _load_content(self, form: Form) -> tuple[StylizeConfig, Image.Image]:
        """Only still-image decoders see an upload: the library would copy a video to a file for FFmpeg."""
        upload, options = require_upload("content", form.get_value("content")), parse_options(form)
        with convert_errors("content"):
            return options, load_image(upload, None, self._max_pixels, options.keep_metadata)


def _check_frame_size(content: Image.Image, options: StylizeConfig) -> None:
    check_size(content.size, "a stream's content", MAX_FRAME_PIXELS)
    scale = (options.short_side or min(content.size)) / min(content.size)
    output_size = options.exact_size or (math.ceil(content.width * scale), math.ceil(content.height * scale))
    check_size(output_size, "size, for a stream,", MAX_FRAME_PIXELS)


def _build_response(image: Image.Image, content: Image.Image, options: StylizeConfig) -> Response:
    format_name = options.format or ("png" if image.mode == "RGBA" else "jpg")
    with convert_errors("format", ["max_bytes"]):
        encoded = encode_image(image, f".{format_name}", quality=options.quality, max_bytes=options.max_bytes)
    headers = {CONTENT_SIZE_HEADER: f"{content.width}x{content.height}"}
    if encoded.notes:
        headers[NOTES_HEADER] = "; ".join(encoded.notes)
    return Response(encoded.data, headers=headers, media_type=MEDIA_TYPES[format_name])
