"""The scores as a table, JSON, CSV or a self-contained page."""

import base64
import csv
import io
import json
import math
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import msgspec
from PIL import Image, ImageOps

from stylekit.evaluation.statistics import CONFIDENCE, Estimates, ScoredPair, Summary, summarize_scores

if TYPE_CHECKING:
    from stylekit.evaluation.comparison import Pair
    from stylekit.evaluation.record import Record

# Each metric's heading, the direction that is better, and its format.
COLUMNS = {
    "style_distance": ("style distance", "↓", ".3f"),
    "style_resnet": ("style by ResNet", "↓", ".3f"),
    "painted": ("painted", "↑", ".3f"),
    "likeness": ("likeness", "↑", ".3f"),
    "psnr": ("PSNR", "↑", ".2f"),
    "ssim": ("SSIM", "↑", ".3f"),
    "lpips": ("LPIPS", "↓", ".3f"),
    "content_loss": ("content loss", "↓", ".4g"),
    "gram_loss": ("Gram loss", "↓", ".3g"),
    "efdm_loss": ("EFDM loss", "↓", ".4g"),
    "seconds": ("seconds", "↓", ".3f"),
}
_CAPTION_METRICS = "style_distance", "style_resnet", "painted", "likeness", "ssim", "lpips"
_PREVIEW_SIZE = (512, 512)
# A spreadsheet that splits on semicolons or tabs ignores quotes that open mid-cell, so each separator
# can start a cell. An existing apostrophe is escaped too, which keeps distinct names distinct.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@'\t\r])""")


class Report:
    def __init__(self, record: Record, with_images: bool) -> None:
        self.record, self.with_images = record, with_images
        self.pairs: list[ScoredPair] = []
        self.sections: list[str] = []

    def add_pair(self, pair: Pair) -> None:
        scores = {
            source: {metric: scores[metric] for metric in COLUMNS if metric in scores}
            for source, scores in pair.scores.items()
        }
        self.pairs.append(ScoredPair(pair.content, pair.style, scores))
        if self.with_images:
            self.sections.append(_render_section(pair))

    def render_table(self) -> str:
        """In ASCII, which any terminal's encoding can show."""
        summary = summarize_scores(self.pairs)
        lines = [["source", *summary.means[summary.baseline]]]
        for label, cells in _format_summary(summary):
            means, margins = zip(*cells, strict=True)
            lines.append([_escape_undecodable(label), *means])
            if any(margins):
                lines.append([f"  +/- ({CONFIDENCE:.0%})", *margins])
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        rows = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)])
            for name, *cells in lines
        )
        entries = (_escape_undecodable(f"{name}: {text}") for name, text in self._describe_record())
        return "\n".join([*map(str.rstrip, rows), "", *entries])

    def render_json(self) -> str:
        summary = summarize_scores(self.pairs)
        report = {
            "size": self.record.settings.size,
            "pairs": len(self.pairs),
            "confidence": CONFIDENCE,
            **msgspec.to_builtins(self.record),
            "means": [
                _replace_nonfinite({"source": name, **_flatten_estimates(row)})
                for name, row in summary.means.items()
            ],
            "differences": [
                _replace_nonfinite({"source": name, "baseline": summary.baseline, **_flatten_estimates(row)})
                for name, row in summary.differences.items()
            ],
            "results": list(map(_replace_nonfinite, self._iter_results())),
        }
        return json.dumps(report, indent=2)

    def render_csv(self) -> str:
        """Every row repeats its source's summary and record, so that the file stays one plain table."""

        def escape_formula(value: Any) -> Any:
            return _FORMULA_START.sub("'", value) if isinstance(value, str) else value

        summary = summarize_scores(self.pairs)
        repeated = {source: self._get_source_columns(source, summary) for source in summary.means}
        rows = [result | repeated[result["source"]] for result in self._iter_results()]
        columns = dict.fromkeys(key for row in rows for key in row)
        writer = csv.DictWriter(text := io.StringIO(), columns, quoting=csv.QUOTE_STRINGS)
        writer.writeheader()
        writer.writerows({key: escape_formula(value) for key, value in row.items()} for row in rows)
        return text.getvalue()

    def render_html(self) -> str:
        def render_cell(mean: str, margin: str) -> str:
            return f"<td>{mean}<small>± {margin}</small></td>" if margin else f"<td>{mean}</td>"

        summary = summarize_scores(self.pairs)
        headings = (COLUMNS[metric][:2] for metric in summary.means[summary.baseline])
        rows = (
            f'<tr><th scope="row">{escape(label)}</th>{"".join(render_cell(*texts) for texts in cells)}</tr>'
            for label, cells in _format_summary(summary)
        )
        return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
            confidence=f"{CONFIDENCE:.0%}",
            headings="".join(f"<th>{heading}&nbsp;{direction}</th>" for heading, direction in headings),
            rows="\n".join(rows),
            entries="\n".join(
                f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in self._describe_record()
            ),
            sections="\n".join(self.sections),
        )

    def render_file(self, path: Path) -> bytes:
        return _escape_undecodable(RENDERERS[path.suffix.lower()](self)).encode()

    def _iter_results(self) -> Iterator[dict[str, Any]]:
        for content, style, by_source in self.pairs:
            for source, scores in by_source.items():
                yield {"source": source, "content": str(content), "style": str(style), **scores}

    def _get_source_columns(self, source: str, summary: Summary) -> dict[str, Any]:
        columns: dict[str, Any] = _flatten_estimates(summary.means[source], "mean_")
        if source in summary.differences:
            columns |= {
                "baseline": summary.baseline,
                **_flatten_estimates(summary.differences[source], "difference_"),
            }
        record = msgspec.to_builtins(self.record)
        record |= {f"model_{key}": value for key, value in record.pop("models").get(source, {}).items()}
        return columns | {key: json.dumps(v) if isinstance(v, dict) else v for key, v in record.items()}

    def _describe_record(self) -> Iterator[tuple[str, str]]:
        """The record as pairs of a label and a text."""
        record = self.record
        contents, styles = {pair.content for pair in self.pairs}, {pair.style for pair in self.pairs}
        yield "pairs", f"{len(self.pairs)} (photos: {len(contents)}, styles: {len(styles)})"
        yield "scored by", f"stylekit {record.version}, on {record.device} with torch {record.torch_version}"
        for name, digest in record.networks.items():
            yield f"network {name}", digest
        for name, model in record.models.items():
            yield (
                f"model {name}",
                f"{model.digest}, on {model.device} with {model.runtime} in {model.precision}",
            )
        settings = msgspec.to_builtins(record.settings)
        controls = settings.pop("stylize")
        for name, values in {"settings": settings, "controls": controls}.items():
            if values:
                yield name, ", ".join(f"{key}={json.dumps(value)}" for key, value in values.items())


RENDERERS = {".html": Report.render_html, ".csv": Report.render_csv, ".json": Report.render_json}


def is_report(path: Path) -> bool:
    """Whether `path` is a report in any of the formats, all of which name the first metric."""
    return re.search(rb"style[_ ]distance", path.read_bytes()) is not None


def _escape_undecodable(text: str) -> str:
    r"""Write each byte of a file name that is not UTF-8 as an escape, such as `caf\xe9.jpg`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _flatten_estimates(estimates: Estimates, prefix: str = "") -> dict[str, float | None]:
    """Each mean, and the ends of its interval."""
    columns: dict[str, float | None] = {}
    for metric, (mean, margin) in estimates.items():
        low, high = (None, None) if mean is None or margin is None else (mean - margin, mean + margin)
        columns |= {
            f"{prefix}{metric}": mean,
            f"{prefix}{metric}_low": low,
            f"{prefix}{metric}_high": high,
        }
    return columns


def _replace_nonfinite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, which is the PSNR of an unchanged image."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in row.items()}


def _format_summary(summary: Summary) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each row's label, with the text of each mean and margin."""

    def format_cells(row: Estimates, sign: str = "") -> list[tuple[str, str]]:
        return [
            (_format_score(name, mean, sign) or "-", _format_score(name, margin))
            for name, (mean, margin) in row.items()
        ]

    for source, row in summary.means.items():
        yield source, format_cells(row)
    for source, row in summary.differences.items():
        yield f"{source} minus {summary.baseline}", format_cells(row, "+")


def _format_score(metric: str, value: float | None, sign: str = "") -> str:
    return "" if value is None else format(value, sign + COLUMNS[metric][2])


def _render_section(pair: Pair) -> str:
    captions = [f"<b>{escape(path.name)}</b>" for path in (pair.content, pair.style)]
    for source, scores in pair.scores.items():
        labels = (
            f"{COLUMNS[name][0]} {_format_score(name, scores[name])}".replace(" ", "&nbsp;")
            for name in _CAPTION_METRICS
            if name in scores
        )
        captions.append(f"<b>{escape(source)}</b><br>{', '.join(labels)}")
    figures = (
        f'<figure><img alt="" src="{_encode_data_url(image)}"><figcaption>{caption}</figcaption></figure>'
        for image, caption in zip(pair.images, captions, strict=True)
    )
    return f"<section>{''.join(figures)}</section>"


def _encode_data_url(image: Image.Image) -> str:
    ImageOps.contain(image, _PREVIEW_SIZE).save(data := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
