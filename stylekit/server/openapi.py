"""The API's OpenAPI 3.1 schema. The controls' types, ranges and defaults come from `StylizeConfig`."""

from typing import Any

import msgspec

from stylekit import __version__
from stylekit.config.schema import StylizeConfig
from stylekit.server.fields import DECODE_FIELDS, MEDIA_TYPES, OUTPUT_FIELDS, SCALAR_CONTROLS, STYLIZE_FIELDS
from stylekit.server.handlers import CONTENT_SIZE_HEADER, NOTES_HEADER
from stylekit.server.settings import MAX_EXTRA_STYLES, MAX_REFINE_STEPS, ServerSettings
from stylekit.server.workers import REQUEST_ID_HEADER

type Schema = dict[str, Any]

_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_STYLE = {"anyOf": [_FILE, _TEXT], "description": "An uploaded file, or a name from /v1/styles."}
_FRACTION = {"type": "number", "minimum": 0, "maximum": 1}
_ERROR_DESCRIPTIONS = {
    400: "The form is malformed.",
    401: "The token is missing or wrong.",
    403: "Host or Origin is not allowed.",
    404: "No request in progress has that ID.",
    408: "The upload timed out.",
    413: "The request has too many bytes, or an image has too many pixels.",
    415: "The body is not multipart/form-data.",
    422: "A field is invalid.",
    503: "The server is busy. Retry-After has the delay in seconds.",
}


def build_schema(settings: ServerSettings, takes_style: bool) -> Schema:
    stylize = _describe_upload(
        "stylizeImage",
        "Stylize an image",
        STYLIZE_FIELDS,
        ["content", "style"] if takes_style else ["content"],
    )
    stylize["parameters"] = [
        {"name": REQUEST_ID_HEADER, "in": "header", "schema": _TEXT, "description": "An ID for /v1/progress."}
    ]
    decode = _describe_upload(
        "decodeImage", "Convert an image to upright sRGB, no larger than size", DECODE_FIELDS, ["content"]
    )
    progress = _describe_query(
        "getProgress", "The progress of a request", _describe_object(fraction=_FRACTION), 401, 403, 404
    )
    progress["parameters"] = [{"name": "request_id", "in": "path", "required": True, "schema": _TEXT}]
    style = _describe_object(**dict.fromkeys(("name", "title", "artist", "year", "credit", "image"), _TEXT))
    styles = _describe_query("listStyles", "The built-in styles", {"type": "array", "items": style}, 401, 403)
    optional_text = {"type": ["string", "null"]}
    model = _describe_query(
        "getModel", "The value of --model", _describe_object(name=optional_text), 401, 403
    )
    health = _describe_query("getHealth", "Whether the server is up", _describe_object(status=_TEXT), 403)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "stylekit",
            "version": __version__,
            "x-limits": {
                x: getattr(settings, x) for x in ("max_request_bytes", "max_pixels", "max_requests")
            },
        },
        "paths": {
            "/v1/stylize": {"post": stylize},
            "/v1/decode": {"post": decode},
            "/v1/progress/{request_id}": {"get": progress},
            "/v1/styles": {"get": styles},
            "/v1/model": {"get": model},
            "/healthz": {"get": health | {"security": []}},
        },
        "security": [{"token": []}] if settings.token else [],
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Error": _describe_object(error=_TEXT, field=optional_text)},
        },
    }


def _describe_fields() -> dict[str, Schema]:
    def describe_list(items: Schema, description: str) -> Schema:
        return {"type": "array", "items": items, "maxItems": MAX_EXTRA_STYLES, "description": description}

    config = msgspec.json.schema(StylizeConfig)["$defs"]["StylizeConfig"]["properties"]
    return {name: config[name] for name in (*SCALAR_CONTROLS, *OUTPUT_FIELDS)} | {
        "content": _FILE | {"description": "A still image."},
        "style": _STYLE,
        "refine": config["refine"] | {"maximum": MAX_REFINE_STEPS},
        "mask": _FILE | {"description": "Stylize only where this is white."},
        "detail_mask": _FILE | {"description": "Use finer strokes where this is white."},
        "blend": describe_list(_STYLE, "Further styles."),
        "blend_weight": describe_list(_FRACTION, "One for each blend. They sum to at most 1."),
        "region_mask": describe_list(_FILE, "Masks with styles of their own."),
        "region_style": describe_list(_STYLE, "One for each region_mask."),
        "format": {"enum": list(MEDIA_TYPES), "description": "By default jpg, or png with transparency."},
        "stream": _TEXT | {"description": "A random ID that consecutive frames share, to avoid flicker."},
    }


def _describe_upload(operation_id: str, summary: str, names: tuple[str, ...], required: list[str]) -> Schema:
    fields = _describe_fields()
    form = _describe_object(**{name: fields[name] for name in names})
    form |= {"required": required, "additionalProperties": False}
    image = {
        "description": "The image.",
        "content": {media_type: {} for media_type in MEDIA_TYPES.values()},
        "headers": {
            CONTENT_SIZE_HEADER: {"schema": _TEXT, "description": "The upright content's WIDTHxHEIGHT."},
            NOTES_HEADER: {"schema": _TEXT, "description": "What was reduced to fit max_bytes."},
        },
    }
    return {
        "operationId": operation_id,
        "summary": summary,
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}},
        "responses": {"200": image} | _describe_errors(400, 401, 403, 408, 413, 415, 422, 503),
    }


def _describe_query(operation_id: str, summary: str, body: Schema, *status_codes: int) -> Schema:
    responses = {"200": _describe_json(summary, body)} | _describe_errors(*status_codes)
    return {"operationId": operation_id, "summary": summary, "responses": responses}


def _describe_errors(*status_codes: int) -> dict[str, Schema]:
    reference = {"$ref": "#/components/schemas/Error"}
    return {str(code): _describe_json(_ERROR_DESCRIPTIONS[code], reference) for code in status_codes}


def _describe_json(description: str, body: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": body}}}


def _describe_object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
