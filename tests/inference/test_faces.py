"""Face detection, finer strokes on faces and in a detail mask, and skin color."""

import math
from itertools import combinations
from random import Random

import numpy as np
import pytest
from conftest import (
    EXAMPLES,
    assert_one_line,
    extract_detail,
    load_example,
    measure_correlation,
    measure_distance,
    read_pixels,
)
from PIL import Image, ImageOps

from stylekit import StylekitError
from stylekit.inference.face_detection import Face, detect_faces, merge_cells
from stylekit.inference.faces.atlas import pack_rectangles
from stylekit.inference.faces.crops import DetailCrop, plan_face_crops
from stylekit.inference.faces.retouching import soften_marks
from stylekit.inference.faces.skin import choose_skin_color, sample_palette

ASTRONAUT = Image.open(EXAMPLES / "astronaut.jpg").resize((512, 512))
FACE_X, FACE_Y, FACE_SIZE = 223, 122, 90
CONTENT, FACE_BOX = ASTRONAUT.resize((256, 256)), (92, 42, 132, 82)
STYLE = load_example("great_wave", (300, 200))


@pytest.fixture(scope="module")
def without_faces(stylizer):
    return stylizer.stylize(CONTENT, STYLE, faces="off")


def measure_likeness(image, box=FACE_BOX):
    return measure_correlation(extract_detail(image.crop(box)), extract_detail(CONTENT.crop(box)))


@pytest.mark.parametrize("size", [24, 48, 100, 200, 380])
@pytest.mark.parametrize("variant", ["color", "gray", "dark"])
def test_a_face_of_any_size_is_detected_once(size, variant):
    radius = round(0.65 * size)
    box = [center + sign * 0.65 * FACE_SIZE for sign in (-1, 1) for center in (FACE_X, FACE_Y)]
    image = load_example("mountains", (768, 512))
    image.paste(
        ASTRONAUT.resize((2 * radius,) * 2, Image.Resampling.LANCZOS, box), (400 - radius, 256 - radius)
    )
    image = {
        "color": image,
        "gray": image.convert("L").convert("RGB"),
        "dark": image.point(lambda x: x // 3),
    }[variant]
    (face,) = detect_faces(image)
    assert math.dist(face[:2], (400, 256)) < 0.2 * size and 0.7 < face.size / size < 1.4


@pytest.mark.parametrize("name", ["mountains", "coffee", "rocket"])
def test_an_image_without_faces_is_unchanged_by_the_option(stylizer, name):
    assert detect_faces(Image.open(EXAMPLES / f"{name}.jpg")) == []
    assert (
        measure_distance(
            *(stylizer.stylize(load_example(name), STYLE, faces=mode) for mode in ("auto", "off"))
        )
        == 0
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 4000), (40, 17)])
def test_a_tiny_or_thin_image_has_no_faces(size):
    assert detect_faces(Image.new("RGBA", size, "tan")) == []


def test_cells_of_one_face_are_averaged_and_neighbors_stay_apart():
    cells = np.array([[100, 100, 40, 0.8], [104, 100, 40, 0.8], [150, 100, 40, 0.7], [300, 100, 40, 0.2]])
    assert [face[:3] for face in merge_cells(cells, 0.5)] == [pytest.approx((x, 100, 40)) for x in (102, 150)]


def test_a_face_keeps_more_of_its_features_and_the_rest_is_unchanged(stylizer, without_faces):
    result = stylizer.stylize(CONTENT, STYLE)
    assert measure_likeness(result) > measure_likeness(without_faces) + 0.1
    assert np.array_equal(read_pixels(result)[160:], read_pixels(without_faces)[160:])


def test_a_small_output_previews_the_face_of_a_large_one(stylizer):
    small, large, other = (
        stylizer.stylize(ASTRONAUT, STYLE, size=size, faces=mode)
        .resize((128, 128), Image.Resampling.LANCZOS)
        .crop((44, 18, 68, 42))
        for size, mode in ((128, "auto"), (700, "auto"), (700, "off"))
    )
    assert measure_distance(small, large) < measure_distance(small, other) / 2


@pytest.mark.parametrize(("amplitude", "min_ratio", "max_ratio"), [(6, 0.8, 1.2), (100, 0, 0.35)])
def test_a_scratch_on_plain_skin_is_softened_and_brushwork_is_kept(amplitude, min_ratio, max_ratio):
    content = Image.new("RGB", (400, 400), (200, 150, 120))
    stylized = np.full((400, 400, 3), (170, 150, 110), np.uint8)
    stylized[:, 199:202] -= amplitude
    crop = DetailCrop(content.size, (0, 0, 400, 400), 1, face=Face(200, 200, 180, 1))
    result = read_pixels(soften_marks(Image.fromarray(stylized), crop, content, 1)).mean(2)
    assert min_ratio <= (result[200, 190] - result[200, 200]) / amplitude <= max_ratio
    assert result[0, 190] - result[0, 200] == amplitude  # Above the head.


def test_a_mask_that_excludes_the_face_leaves_it_untouched(stylizer):
    mask = Image.new("L", CONTENT.size)
    mask.paste(255, (0, 60, 256, 256))
    assert np.array_equal(
        read_pixels(stylizer.stylize(CONTENT, STYLE, mask=mask))[:60], read_pixels(CONTENT)[:60]
    )


def test_a_still_face_does_not_flicker(stylizer):
    rng = np.random.default_rng(0)
    frames = [
        (read_pixels(CONTENT) + rng.normal(0, 2, (256, 256, 3))).clip(0, 255).astype(np.uint8)
        for _ in range(10)
    ]
    faces = [frame.crop(FACE_BOX) for frame in stylizer.stylize_frames(frames, STYLE)]
    assert max(map(measure_distance, faces[:-1], faces[1:], strict=True)) < 1


def test_a_detail_mask_refines_only_where_it_is_white(stylizer, without_faces):
    mask, box = Image.new("L", CONTENT.size), (60, 165, 120, 225)
    mask.paste(255, (50, 155, 130, 235))
    result = stylizer.stylize(CONTENT, STYLE, faces="off", detail_mask=mask)
    assert measure_likeness(result, box) > measure_likeness(without_faces, box) + 0.05
    assert np.array_equal(read_pixels(result)[:150], read_pixels(without_faces)[:150])
    assert (
        measure_distance(
            stylizer.stylize(CONTENT, STYLE, faces="off", detail_mask=mask.point([0] * 256)), without_faces
        )
        == 0
    )
    with pytest.raises(StylekitError, match="256x100"):
        stylizer.stylize(CONTENT, STYLE, detail_mask=mask.resize((256, 100)))


def test_the_detail_mask_flag_is_an_input_of_the_command(cli):
    ImageOps.invert(Image.radial_gradient("L")).resize((96, 64)).save("mask.png")
    cli("stylize photo.jpg style.jpg -o plain.png")
    cli("stylize photo.jpg style.jpg --detail-mask mask.png -o fine.png")
    assert measure_distance("plain.png", "fine.png") > 1
    assert_one_line(
        cli("stylize photo.jpg style.jpg --detail-mask mask.png -o mask.png", exit_code=2), 2, "is an input"
    )
    assert_one_line(
        cli("stylize photo.jpg style.jpg --detail-mask mask.png --mode photo", exit_code=2), 2, "paint mode"
    )


@pytest.mark.parametrize("skin", [(240, 200, 180), (190, 135, 100), (70, 45, 35)])
def test_skin_keeps_its_hue_in_a_varied_palette_and_is_gray_in_a_gray_one(skin):
    source = sample_palette(Image.new("RGB", (8, 8), skin))[:, 0]
    style = load_example("church_at_auvers", (200, 200))
    target = choose_skin_color(source, 0.5, sample_palette(style))
    assert abs(np.angle(complex(*target[1:]) / complex(*source[1:]), deg=True)) < 18
    assert (
        np.abs(choose_skin_color(source, 0.5, sample_palette(style.convert("L").convert("RGB")))[1:]).max()
        < 0.002
    )


@pytest.mark.parametrize("seed", range(5))
def test_crops_of_any_crowd_are_bounded_and_packed_without_overlap(seed):
    rng = Random(seed)
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (512, 768, 3), np.uint8))
    faces = [
        Face(rng.uniform(0, 768), rng.uniform(0, 512), rng.uniform(10, 70), 1)
        for _ in range(rng.randint(1, 80))
    ]
    sizes = [crop.size for crop in plan_face_crops(faces, image, image.size) if crop.overlay_opacity]
    assert sizes and sum(map(math.prod, sizes)) < 1_250_000
    (width, height), boxes = pack_rectangles(sizes)
    assert [(right - left, bottom - top) for left, top, right, bottom in boxes] == sizes
    assert all(box[2] <= width and box[3] <= height for box in boxes)
    assert all(
        a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1] for a, b in combinations(boxes, 2)
    )
