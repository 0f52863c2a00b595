import click

from stylekit.cli.help import DocumentedCommand

_EXAMPLES = "stylekit styles", "stylekit stylize photo.jpg all --sheet sheet.jpg"


@click.command(cls=DocumentedCommand, examples=_EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array, with credits and paths.")
def styles(as_json: bool) -> None:
    """List the built-in styles.

    Each line starts with a name, which is accepted wherever a style image is.
    """
    import json
    from dataclasses import asdict

    from stylekit.styles import list_styles

    if as_json:
        click.echo(json.dumps(list(map(asdict, list_styles())), indent=2, default=str))
        return
    name_width = max(len(style.name) for style in list_styles())
    for style in list_styles():
        description = ", ".join(filter(None, (style.title, style.artist, style.year)))
        click.echo(f"{style.name:{name_width}}  {description}")
