import os
import re
from importlib.util import find_spec
from typing import Any

import click

from stylekit.cli.completion import PATH_STRING
from stylekit.cli.help import DocumentedCommand, create_option_group
from stylekit.cli.options import (
    add_shared_options,
    reject_unused_keys,
    resolve_config,
    runtime_option,
    vgg_option,
)
from stylekit.config.schema import StylizeConfig
from stylekit.server.settings import ServerSettings

_DEFAULTS = ServerSettings()
_EXTRA_MODULES = "starlette", "uvicorn", "python_multipart", "cachetools"
_network_option, _limit_option = create_option_group("Network"), create_option_group("Limits")


def _parse_origins(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Normalize each value to the form of a browser's Origin header."""
    origins = tuple(value.lower().removesuffix("/") for value in values)
    for origin in origins:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+", origin):
            raise click.BadParameter(f"expected an origin such as http://localhost:5173, not {origin!r}")
    return tuple(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins)


@click.command(
    cls=DocumentedCommand,
    examples=("stylekit serve", "stylekit serve --host 0.0.0.0 --port 9000"),
    context_settings={"show_default": True},
)
@_network_option("--host", metavar="H", default="127.0.0.1", help="The address to listen on.")
@_network_option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8000, help="0 picks a free port."
)
@_network_option(
    "--allow-origin",
    "allowed_origins",
    metavar="URL",
    multiple=True,
    callback=_parse_origins,
    help="Let pages from this origin call the API. Repeatable.",
)
@_limit_option(
    "--max-request-bytes",
    metavar="N",
    type=click.IntRange(1),
    default=_DEFAULTS.max_request_bytes,
    help="A larger request gets status 413.",
)
@_limit_option(
    "--max-pixels",
    metavar="N",
    type=click.IntRange(1),
    default=_DEFAULTS.max_pixels,
    help="A larger input or output image gets status 413.",
)
@_limit_option(
    "--max-requests",
    metavar="N",
    type=click.IntRange(1),
    default=_DEFAULTS.max_requests,
    help="With this many in progress, a request gets status 503.",
)
@runtime_option(
    "--model",
    metavar="FILE",
    type=PATH_STRING,
    help="A model file, run or export.  [default: the bundled model]",
)
@vgg_option
@add_shared_options
def serve(host: str, port: int, quiet: bool, **flags: Any) -> None:
    """Serve a page for trying styles, and an HTTP API.

    Prints the page's URL. On an address other than loopback, the API requires the token in the environment
    variable STYLEKIT_TOKEN, or else a random one, which is part of that URL.
    """
    config = resolve_config(flags, {"model": "stylize.model", "vgg": "vgg"})
    controls = [f"stylize.{name}" for name in StylizeConfig.__struct_fields__ if name != "model"]
    reject_unused_keys(flags, controls, "each request has its own controls")
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise click.ClickException('this needs the extra `serve`: run pip install ".[serve]" in a checkout')

    from stylekit.api import create_stylizer
    from stylekit.server.app import create_app
    from stylekit.server.runner import choose_token, create_listener, format_url, run_server
    from stylekit.utils.threads import count_usable_cores

    with create_listener(host, port) as listener:
        address, port, *_ = listener.getsockname()
        configured_token = os.environ.get("STYLEKIT_TOKEN")
        token = choose_token(address, configured_token)
        settings = ServerSettings(token=token, **{x: flags[x] for x in ServerSettings._fields if x in flags})
        stylizer = create_stylizer(config.stylize.model, config, max_pixels=settings.max_pixels)
        app = create_app(stylizer, settings, config.threads or count_usable_cores(), config.stylize.model)
        # A configured token is not printed, to keep it out of logs.
        url = format_url(address, port) + (f"#token={token}" if token and not configured_token else "")

        def print_url() -> None:
            click.echo(url)
            if not quiet:
                click.echo("Open that URL in a browser. Ctrl-C stops the server.", err=True)

        run_server(app, listener, print_url)
