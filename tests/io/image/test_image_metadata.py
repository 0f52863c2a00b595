"""The ICC profile, print size and tags of outputs."""

import io
import struct
from pathlib import Path
from random import Random

import numpy as np
import pytest
import tifffile
from conftest import assert_one_line, load_example, measure_distance, read_pixels
from helpers.images import encode_image
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

import stylekit
from stylekit import DeepImage, StylekitError
from stylekit.io.image import metadata
from stylekit.io.image.encoding import FORMATS
from stylekit.io.image.loading import load_image
from stylekit.io.image.uint16_loading import load_uint16_image

IMAGE, STYLE = load_example("coffee"), load_example("night_cafe")
TAGGED_FORMATS = ["jpg", "png", "webp", "avif", "tif"]
MAIN_TAGS = {Tag.Artist: "Zoë 山田", Tag.Copyright: "© Zoë", Tag.Make: "Acme", Tag.Model: "One"}
CAPTURE_TAGS = {Tag.DateTimeOriginal: "2021:03:04 05:06:07", Tag.LensModel: "50mm"}
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<r:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:p="http://ns.adobe.com/photoshop/1.0/"
 p:City="SECRET" p:DateCreated="2020-01-02T03:04+01:00">
<dc:creator><r:Seq><r:li>Zoë</r:li><r:li>Al</r:li></r:Seq></dc:creator>
<dc:rights><r:Alt><r:li>Ours</r:li><r:li>Unser</r:li></r:Alt></dc:rights>
</r:Description></r:RDF></x:xmpmeta>""".encode()


def build_camera_exif(orientation=1, dpi=(300, 300)):
    exif = Image.Exif()
    exif.update({tag: text.encode() for tag, text in MAIN_TAGS.items()})
    exif[Tag.Model] = b"One\0SECRET"
    exif.update({Tag.ImageDescription: "SECRET", Tag.Orientation: orientation})
    exif.update({Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: 2})
    private = Tag.BodySerialNumber, Tag.LensSerialNumber, Tag.ImageUniqueID, Tag.CameraOwnerName
    exif[IFD.Exif] = CAPTURE_TAGS | dict.fromkeys(private, "SECRET") | {Tag.MakerNote: b"SECRET"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (48.0, 51.0, 0.0), GPS.GPSMapDatum: "SECRET"}
    return exif.tobytes() + b"SECRET thumbnail"


def read_text_tags(path):
    """Return every text tag except the fingerprint, and assert that no private data was copied."""
    with Image.open(path) as image:
        exif = image.getexif()
        assert IFD.GPSInfo not in exif and not exif.get_ifd(IFD.IFD1)
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
    assert b"SECRET" not in Path(path).read_bytes()
    return {t: x.encode("latin-1").decode() for t, x in tags.items() if type(x) is str and t != Tag.Software}


def read_dpi(path):
    with Image.open(path) as image:
        exif = image.getexif()
        return tuple(map(float, image.info.get("dpi") or (exif[Tag.XResolution], exif[Tag.YResolution])))


def assert_srgb(path):
    with Image.open(path) as image:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    assert (
        measure_distance(ImageCms.profileToProfile(IMAGE, profile, ImageCms.createProfile("sRGB")), IMAGE)
        < 0.1
    )


@pytest.mark.parametrize("suffix", TAGGED_FORMATS)
def test_output_has_profile_and_dpi_and_tags_only_with_keep_metadata(cli, suffix):
    IMAGE.save("in.jpg", exif=build_camera_exif(), xmp=XMP)
    cli(f"stylize in.jpg style.jpg -o plain.{suffix}")
    cli(f"stylize in.jpg style.jpg -o kept.{suffix} --keep-metadata --size 32")
    assert_srgb(f"plain.{suffix}")
    assert (
        read_text_tags(f"plain.{suffix}") == {}
        and read_text_tags(f"kept.{suffix}") == MAIN_TAGS | CAPTURE_TAGS
    )
    assert read_dpi(f"plain.{suffix}") == pytest.approx((300, 300), abs=0.02)
    assert read_dpi(f"kept.{suffix}") == pytest.approx((150, 150), abs=0.02)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_tags_are_read_from_every_input_format(stylizer, tmp_path, format_name):
    (exif := Image.Exif()).load(build_camera_exif(6))
    exif.update(
        {tag: text.encode() for tag, text in MAIN_TAGS.items()}
    )  # Pillow would otherwise write question marks.
    file = encode_image(IMAGE, format_name, exif=build_camera_exif(6) if format_name == "HEIF" else exif)
    result = stylizer.stylize(file, STYLE, keep_metadata=True, strength=0)
    stylekit.save(result, tmp_path / "a.png")
    assert read_text_tags(tmp_path / "a.png") == MAIN_TAGS | CAPTURE_TAGS and result.info["dpi"] == (300, 300)
    assert "exif" not in stylizer.stylize(result, STYLE, strength=0).info


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_uint16_output_has_same_metadata(cli, suffix):
    samples = np.uint16(read_pixels(IMAGE) * 256 + 77)
    DeepImage(samples, {"dpi": (300, 300), "exif": build_camera_exif()}).save(f"in.{suffix}")
    command = f"stylize in.{suffix} style.jpg --mode photo -o out.{suffix}"
    cli(command, "--keep-metadata", "--size", 128)
    assert (load_uint16_image(f"out.{suffix}").pixels % 257).any()
    assert_srgb(f"out.{suffix}")
    assert read_text_tags(f"out.{suffix}") == MAIN_TAGS | CAPTURE_TAGS
    assert read_dpi(f"out.{suffix}") == pytest.approx((600, 600), abs=0.02)
    cli(command, "--dpi", 240)
    assert read_text_tags(f"out.{suffix}") == {} and read_dpi(f"out.{suffix}") == pytest.approx(
        (240, 240), abs=0.02
    )


def test_print_size_is_preserved_across_sizes_and_formats(stylizer):
    rng = Random(0)
    for _ in range(30):
        dpi, size = rng.choice([72, 96, 300, 1200]), rng.randint(8, 100)
        file = encode_image(IMAGE, rng.choice(["JPEG", "PNG", "TIFF", "BMP"]), dpi=(dpi, dpi))
        result = stylizer.stylize(file, STYLE, size=size, strength=0)
        output = FORMATS[rng.choice(list(FORMATS))].encode(result)
        assert size / read_dpi(io.BytesIO(output))[1] == pytest.approx(64 / dpi, rel=0.005)


@pytest.mark.parametrize("format_name", ["JPEG", "TIFF", "PNG"])
def test_anisotropic_dpi_follows_orientation(format_name):
    assert load_image(encode_image(IMAGE, format_name, exif=build_camera_exif(6, (200, 100)))).info == {
        "dpi": (100, 200)
    }


@pytest.mark.parametrize("suffix", FORMATS)
def test_missing_dpi_is_not_defaulted(suffix):
    assert load_image(FORMATS[suffix].encode(IMAGE)).info == {}


@pytest.mark.parametrize("dpi", [(0, 0), (4e9, 4e9)])
def test_out_of_range_dpi_is_ignored(dpi):
    assert load_image(encode_image(IMAGE, "JPEG", exif=build_camera_exif(dpi=dpi))).info == {}


def test_xmp_and_png_text_are_read(tmp_path):
    stylekit.save(encode_image(IMAGE, "JPEG", xmp=XMP), output := tmp_path / "a.jpg")
    date = {Tag.DateTimeOriginal: "2020:01:02 03:04:00", Tag.OffsetTimeOriginal: "+01:00"}
    assert read_text_tags(output) == {Tag.Artist: "Zoë; Al", Tag.Copyright: "Ours"} | date
    (text := PngImagePlugin.PngInfo()).add_text("Author", "山田")
    text.add_text("Comment", "SECRET")
    stylekit.save(encode_image(IMAGE, "PNG", pnginfo=text), output)
    assert read_text_tags(output) == {Tag.Artist: "山田"}


def test_corrupt_tags_do_not_prevent_saving(tmp_path):
    rng = Random(0)
    for _ in range(40):
        exif = bytearray(build_camera_exif())
        for _ in range(6):
            exif[rng.randrange(14, len(exif))] = rng.randrange(256)
        file = encode_image(IMAGE, "JPEG", exif=bytes(exif), xmp=XMP[: rng.randrange(len(XMP))])
        stylekit.save(file, output := tmp_path / f"a.{rng.choice(['jpg', 'png', 'tif'])}")
        assert sorted(load_image(output).size) == [64, 96]


@pytest.mark.parametrize("suffix", TAGGED_FORMATS)
def test_cli_yaml_and_api_agree_and_are_reproducible(cli, stylizer, suffix):
    IMAGE.save("in.jpg", exif=build_camera_exif())
    Path("job.yaml").write_text("stylize: {dpi: 360, keep_metadata: true}")
    cli(f"stylize in.jpg style.jpg --device cpu --dpi 360 --keep-metadata -o a.{suffix}")
    cli(f"stylize in.jpg style.jpg --device cpu --config job.yaml -o b.{suffix}")
    stylekit.save(stylizer.stylize("in.jpg", "style.jpg", dpi=360, keep_metadata=True), f"c.{suffix}")
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
    assert (
        measure_distance(f"a.{suffix}", f"c.{suffix}") == 0
        and read_text_tags(f"c.{suffix}") == MAIN_TAGS | CAPTURE_TAGS
    )
    assert read_dpi(f"a.{suffix}") == read_dpi(f"c.{suffix}") == pytest.approx((360, 360), abs=0.02)
    assert struct.unpack(">6H", metadata.get_srgb_profile()[24:36]) == (2000, 1, 1, 0, 0, 0)


def test_invalid_dpi_and_extension_are_rejected(cli):
    assert_one_line(cli("stylize photo.jpg style.jpg --dpi 0", exit_code=2), 2, "dpi")
    with pytest.raises(StylekitError, match="cannot infer the format"):
        stylekit.save(IMAGE, "a.pdf")


@pytest.mark.parametrize("suffix", TAGGED_FORMATS)
def test_non_ascii_lens_and_required_exif_tags_are_written(tmp_path, suffix):
    (exif := Image.Exif())[IFD.Exif] = {Tag.LensModel: "Gr1234e"}
    data = exif.tobytes().replace(b"1234", "öß".encode())
    stylekit.save(encode_image(IMAGE, "JPEG", exif=data), output := tmp_path / f"a.{suffix}")
    assert read_text_tags(output) == {Tag.LensModel: "Größe"}
    with Image.open(output) as image:
        main, capture = image.getexif(), image.getexif().get_ifd(IFD.Exif)
    assert (capture[Tag.ExifVersion], capture[Tag.ColorSpace]) == (b"0232", 1)
    if suffix == "jpg":
        assert (capture[Tag.ExifImageWidth], capture[Tag.ExifImageHeight]) == IMAGE.size
        assert capture[Tag.ComponentsConfiguration] == b"\1\2\3\0" and main[Tag.YCbCrPositioning] == 1


@pytest.mark.parametrize(("zone", "expected"), [("Z", "+00:00"), ("-03:30", "-03:30")])
def test_xmp_time_zone_and_lens_are_kept(tmp_path, zone, expected):
    lens = b'xmlns:e="http://cipa.jp/exif/1.0/" e:LensMake="Acme" e:LensModel="50mm" p:City'
    xmp = XMP.replace(b"p:City", lens).replace(b"+01:00", f":05.25{zone}".encode())
    stylekit.save(encode_image(IMAGE, "JPEG", xmp=xmp), output := tmp_path / "a.jpg")
    tags = Tag.OffsetTimeOriginal, Tag.SubsecTimeOriginal, Tag.LensMake, Tag.LensModel
    assert [read_text_tags(output)[tag] for tag in tags] == [expected, "25", "Acme", "50mm"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("format_name", ["JPEG", "TIFF"])
def test_iptc_author_copyright_and_date_are_kept(tmp_path, format_name, encoding):
    datasets = [
        (80, "Zoë"),
        (80, "Al"),
        (116, "© Zoë"),
        (90, "SECRET"),
        (55, "20200102"),
        (60, "030405+0100"),
    ]
    encoded = [(number, text.encode(encoding)) for number, text in datasets]
    iptc = b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(data)) + data for number, data in encoded)
    iptc += bytes(-len(iptc) % 4)
    if format_name == "JPEG":
        segment = b"Photoshop 3.0\08BIM" + struct.pack(">H2xI", 1028, len(iptc)) + iptc
        file = encode_image(IMAGE, "JPEG", extra=b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment)
    else:  # Declared as LONG, as Photoshop does.
        tag = (Tag.IPTCNAA.value, "I", len(iptc) // 4, np.frombuffer(iptc, "<u4").tolist())
        tifffile.imwrite(file := io.BytesIO(), np.asarray(IMAGE), extratags=[tag])
    stylekit.save(file, output := tmp_path / "a.jpg")
    assert read_text_tags(output) == {
        Tag.Artist: "Zoë; Al",
        Tag.Copyright: "© Zoë",
        Tag.DateTimeOriginal: "2020:01:02 03:04:05",
        Tag.OffsetTimeOriginal: "+01:00",
    }
