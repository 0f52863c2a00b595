"""Encoded styles that are kept between requests."""

import reprlib
from hashlib import sha256
from threading import Condition

from cachetools import LRUCache, cached

from stylekit.api import Stylizer
from stylekit.controls import StyleSource
from stylekit.server.errors import RequestError, convert_errors
from stylekit.server.forms import Upload
from stylekit.styles import get_style

MAX_CACHED_BUILTINS, MAX_CACHED_UPLOADS = 16, 8  # An encoded style takes about 20 MB.


class StyleCache:
    """Uploads have their own cache, so they cannot evict built-in styles. Thread-safe."""

    def __init__(self, stylizer: Stylizer) -> None:
        self._encode_builtin = cached(LRUCache(MAX_CACHED_BUILTINS), condition=Condition())(stylizer.encode)
        self._encode_upload = cached(
            LRUCache(MAX_CACHED_UPLOADS),
            key=lambda upload: sha256(upload.getvalue()).digest(),
            condition=Condition(),
        )(stylizer.encode)

    def encode_style(self, field: str, value: str | Upload) -> StyleSource:
        """Text is looked up among the built-in names only, and so never reaches the file system."""
        with convert_errors(field):
            if isinstance(value, Upload):
                return self._encode_upload(value)
            if style := get_style(value):
                return self._encode_builtin(style.path)
        message = f"{field}: expected an uploaded file or a name from /v1/styles, not {reprlib.repr(value)}"
        raise RequestError(422, message, field)
