"""The author, copyright, camera, lens and capture date in an XMP packet, as the equivalent EXIF tags."""

import re
from xml.etree import ElementTree

from PIL.ExifTags import Base as Tag

_DC, _ADOBE = "{http://purl.org/dc/elements/1.1/}", "{http://ns.adobe.com/"
_EXIF_EX = "{http://cipa.jp/exif/1.0/}"
# Of two properties for one tag, the first takes precedence.
_PROPERTIES = {
    f"{_DC}creator": Tag.Artist,
    f"{_ADOBE}tiff/1.0/}}Artist": Tag.Artist,
    f"{_DC}rights": Tag.Copyright,
    f"{_ADOBE}tiff/1.0/}}Copyright": Tag.Copyright,
    f"{_ADOBE}tiff/1.0/}}Make": Tag.Make,
    f"{_ADOBE}tiff/1.0/}}Model": Tag.Model,
    f"{_EXIF_EX}LensMake": Tag.LensMake,
    f"{_EXIF_EX}LensModel": Tag.LensModel,
    f"{_ADOBE}exif/1.0/aux/}}Lens": Tag.LensModel,
    f"{_ADOBE}exif/1.0/}}DateTimeOriginal": Tag.DateTimeOriginal,
    f"{_ADOBE}photoshop/1.0/}}DateCreated": Tag.DateTimeOriginal,
}
_DATE = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)(?:T(\d\d):(\d\d)(?::(\d\d)(?:\.(?P<subsecond>\d+))?)?(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
)


def read_xmp(packet: bytes) -> dict[int, str]:
    tags: dict[int, str] = {}
    # Only top-level descriptions apply to this image. Nested ones describe its source documents.
    root = ElementTree.fromstring(packet.rstrip(b"\0 "))
    descriptions = root.findall("{*}RDF/{*}Description") or root.findall("{*}Description")
    for name, tag in _PROPERTIES.items():
        for description in descriptions:
            element = description.find(name)
            texts = [description.get(name, "")] if element is None else element.itertext()
            if values := [text.strip() for text in texts if text.strip()]:
                # Multiple creators are distinct authors. Multiple rights are translations of one text.
                tags.setdefault(tag, "; ".join(values) if tag == Tag.Artist else values[0])
    return parse_capture_date(tags.pop(Tag.DateTimeOriginal, "")) | tags


def parse_capture_date(text: str) -> dict[int, str]:
    """Split an ISO 8601 date into EXIF's date, subsecond and UTC offset tags."""
    if not (date := _DATE.match(text)):
        return {}
    tags: dict[int, str] = {Tag.DateTimeOriginal: "{}:{}:{} {}:{}:{}".format(*date.groups("00"))}
    if date["subsecond"]:
        tags[Tag.SubsecTimeOriginal] = date["subsecond"]
    if zone := date["zone"]:
        tags[Tag.OffsetTimeOriginal] = "+00:00" if zone == "Z" else f"{zone[:3]}:{zone[-2:]}"
    return tags
