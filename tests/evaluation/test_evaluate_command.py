import csv
import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_one_line, load_example, save_untrained_model
from helpers.evaluation import create_evaluate_runner
from PIL import Image, ImageFilter
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio

from stylekit import __version__
from stylekit.cli.controls import CONTROL_KEYS
from stylekit.cli.evaluate import evaluate as command
from stylekit.models.serialization import BUNDLED_PATH
from stylekit.models.spec import BUNDLED_DIRECTORY

CONTENT = load_example("chelsea")


@pytest.fixture
def run_evaluate(cli, vgg_file):
    return create_evaluate_runner(cli, vgg_file)


def test_unchanged_content_has_style_distance_1_and_perfect_content_scores(run_evaluate):
    Path("unchanged").mkdir()
    shutil.copy("photo.jpg", "unchanged/photo__style.jpg")
    model, unchanged = json.loads(
        run_evaluate("photo.jpg style.jpg --model default --outputs unchanged --json").stdout
    )["means"]
    assert (unchanged["style_distance"], unchanged["ssim"], unchanged["lpips"], unchanged["psnr"]) == (
        1,
        pytest.approx(1),
        0,
        None,
    )
    assert model["style_distance"] < 0.9 and model["ssim"] < 1 and model["seconds"] > 0


def test_only_pairs_in_every_output_directory_are_scored(cli, run_evaluate):
    cli("stylize photos styles -o other_tool/")
    Path("other_tool/coffee__pere_tanguy.jpg").unlink()
    result = run_evaluate("photos styles --model default --outputs other_tool --json")
    assert json.loads(result.stdout)["pairs"] == 3 and "1 pairs are excluded" in result.stderr
    assert_one_line(run_evaluate("photo.jpg style.jpg --outputs other_tool", exit_code=1), 1, "no pair")


def test_a_bad_file_is_named_and_the_rest_are_scored(run_evaluate):
    Path("photos/broken.jpg").write_text("x")
    result = run_evaluate("photos styles", exit_code=1)
    assert_one_line(result, 1, "broken.jpg")
    assert result.stdout.split()[:2] == ["source", "style_distance"]


def test_file_names_stay_text_in_reports(run_evaluate):
    Image.open("photo.jpg").save("=<b>$size.jpg")
    run_evaluate("=<b>$size.jpg style.jpg --report r.html --report r.csv --report r.json")
    page = Path("r.html").read_text("utf-8")
    assert "=&lt;b&gt;$size.jpg" in page and page.count("data:image/jpeg") == 3 and "http" not in page[:2000]
    assert next(csv.DictReader(Path("r.csv").read_text().splitlines()))["content"] == "'=<b>$size.jpg"
    assert json.loads(Path("r.json").read_text())["results"][0]["content"] == "=<b>$size.jpg"


def get_first_means(result):
    return json.loads(result.stdout)["means"][0]


@pytest.mark.parametrize("size", [(78, 70), (72, 72), (99, 66), (300, 200)])
def test_an_exact_copy_scores_as_the_content_at_any_size(run_evaluate, size):
    Path("unchanged").mkdir()
    load_example("chelsea", size).save("photo.jpg")
    shutil.copy("photo.jpg", "unchanged/photo__style.jpg")
    scores = get_first_means(run_evaluate("photo.jpg style.jpg --outputs unchanged --json"))
    assert (scores["ssim"], scores["lpips"]) == (pytest.approx(1), 0)


@pytest.mark.parametrize(
    ("size", "padded"), [((90, 64), (96, 64)), ((64, 64), (72, 72)), ((131, 99), (144, 112))]
)
def test_padding_is_cropped_at_the_scored_or_the_original_size(run_evaluate, size, padded):
    Path("other_tool").mkdir()
    (content := load_example("chelsea", size)).save("cat.png")
    content.crop((0, 0, *padded)).save("other_tool/cat__style.png")
    assert get_first_means(run_evaluate("cat.png style.jpg --outputs other_tool --json"))[
        "ssim"
    ] == pytest.approx(1)


@pytest.mark.parametrize("control", ["strength=0", "mask=black.png"])
def test_a_model_is_scored_with_the_controls_of_stylize(run_evaluate, control):
    Image.new("L", (96, 64)).save("black.png")
    scores = get_first_means(
        run_evaluate(f"photo.jpg style.jpg --json --precision fp32 --set stylize.{control}")
    )
    assert scores["ssim"] == pytest.approx(1, abs=1e-3)


def test_a_result_of_another_size_is_resized_for_scoring(run_evaluate):
    scores = get_first_means(
        run_evaluate("photo.jpg style.jpg --json --set stylize.strength=0 --set stylize.size=32")
    )
    assert 0.5 < scores["ssim"] < 0.99


def test_a_report_never_replaces_an_input(run_evaluate):
    Path("settings.json").write_text("{}")
    Path("link.html").symlink_to("photo.jpg")
    before = Path("photo.jpg").read_bytes()
    for report in ("link.html", "new/../settings.json"):
        result = run_evaluate(f"photo.jpg style.jpg --config settings.json --report {report}", exit_code=2)
        assert "is an input" in result.stderr and not result.stdout
    assert Path("photo.jpg").read_bytes() == before and Path("settings.json").read_text() == "{}"


@pytest.mark.parametrize("path", ["~nouser/x", "loop"])
@pytest.mark.parametrize(
    "arguments",
    [
        "{} style.jpg",
        "photo.jpg style.jpg --model {}",
        "photo.jpg style.jpg --outputs {}",
        "photo.jpg style.jpg --config {}",
        "photo.jpg style.jpg --set stylize.mask={}",
    ],
)
def test_an_unresolvable_path_is_named(run_evaluate, arguments, path):
    Path("loop").symlink_to("loop")
    result = run_evaluate(arguments.format(path), exit_code=None)
    assert_one_line(result, result.exit_code or 1, path)


def test_every_control_is_a_flag_and_gives_the_result_of_stylize(cli, run_evaluate):
    assert CONTROL_KEYS.keys() <= {option.name for option in command.params}
    controls = "--strength 0.7 --detail 0.2 --seed 3 --keep-color --blend styles/pere_tanguy.jpg 0.4"
    cli(f"stylize photo.jpg style.jpg {controls} -o same/photo__style.png")
    report = json.loads(
        run_evaluate(f"photo.jpg style.jpg --model default --outputs same --json {controls}").stdout
    )
    assert report["differences"][0]["psnr"] == report["differences"][0]["style_distance"] == 0
    recorded = report["settings"]["stylize"]
    assert (recorded["seed"], recorded["blend"]) == (3, [["styles/pere_tanguy.jpg", 0.4]])


@pytest.mark.parametrize("control", ["--strength 0", "--keep-color", "--blend photo.jpg 0.5"])
def test_a_control_with_no_model_to_control_is_refused(run_evaluate, control):
    assert_one_line(
        run_evaluate(f"photos styles --outputs photos {control}", exit_code=2),
        2,
        control.split()[0],
        "no model",
    )


def test_a_model_has_one_digest_on_either_runtime_and_another_model_has_another(run_evaluate):
    shutil.copy(BUNDLED_PATH, "copy.safetensors")
    save_untrained_model(Path("other"), "universal")
    models = "--model default --model copy.safetensors --model other --device cpu --precision fp32"
    report = json.loads(run_evaluate(f"photo.jpg style.jpg {models} --json").stdout)
    bundled, copy, other = report["models"].values()
    exported = json.loads((BUNDLED_DIRECTORY / "stylekit.json").read_text())["weights"]
    assert bundled["digest"] == copy["digest"] == exported != other["digest"]
    assert bundled["runtime"].startswith("onnxruntime") and copy["runtime"].startswith("torch")
    assert (
        report["version"] == __version__
        and report["device"].startswith("cpu")
        and copy["precision"] == "fp32"
    )


def test_every_format_has_the_intervals_and_the_record(run_evaluate):
    Path("<i>").mkdir()
    for name in ("coffee", "rocket"):
        load_example(name).filter(ImageFilter.BLUR).save(f"<i>/{name}__style.png")
    table = run_evaluate(
        "photos style.jpg --model default --outputs <i> --report r.json --report r.csv --report r.html"
    ).stdout
    report, page = json.loads(Path("r.json").read_text()), Path("r.html").read_text("utf-8")
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    model_scores, other_scores = ([row["ssim"] for row in report["results"][start::2]] for start in (0, 1))
    for entry, row, prefix, test in [
        (report["means"][0], rows[0], "mean_", stats.ttest_1samp(model_scores, 0)),
        (report["differences"][0], rows[1], "difference_", stats.ttest_rel(other_scores, model_scores)),
    ]:
        low, high = test.confidence_interval()
        assert (entry["ssim_low"], entry["ssim_high"]) == pytest.approx((low, high))
        assert (float(row[f"{prefix}ssim_low"]), float(row[f"{prefix}ssim_high"])) == pytest.approx(
            (low, high)
        )
        assert f" {(high - low) / 2:.3f} " in table and f"± {(high - low) / 2:.3f}" in page
    digest = report["models"]["default"]["digest"]
    assert all(
        value in text
        for value in (digest, __version__, report["device"], "size=64")
        for text in (table, page)
    )
    assert [row["model_digest"] for row in rows] == [digest, "", digest, ""]
    assert json.loads(rows[3]["settings"]) == report["settings"]
    assert "&lt;i&gt; minus default" in page and "<i>" not in page


def test_names_in_the_record_stay_text(run_evaluate):
    shutil.copy(BUNDLED_PATH, "@<i>.safetensors")
    Path("<i>.txt").write_text("photo style")
    models = "--model @<i>.safetensors --model default"
    run_evaluate(f"photo.jpg style.jpg {models} --pairs <i>.txt --report r.html --report r.csv")
    assert "<i>" not in Path("r.html").read_text("utf-8")
    assert list(csv.DictReader(Path("r.csv").read_text().splitlines()))[1]["baseline"] == "'@<i>.safetensors"


def test_only_the_named_pairs_are_scored(run_evaluate):
    Path("pairs.csv").write_text("rocket cafe_terrace\ncoffee pere_tanguy\n")
    result = run_evaluate("photos styles --pairs pairs.csv --json")
    scored = [
        (Path(row["content"]).stem, Path(row["style"]).stem) for row in json.loads(result.stdout)["results"]
    ]
    assert scored == [("rocket", "cafe_terrace"), ("coffee", "pere_tanguy")] and not result.stderr
    assert_one_line(
        run_evaluate("photos styles --pairs pairs.csv --report pairs.csv", exit_code=2), 2, "is an input"
    )
    assert_one_line(run_evaluate("photo.jpg styles --pairs pairs.csv", exit_code=2), 2, "line 1", "'rocket'")
    assert_one_line(run_evaluate("photos styles --pairs none.txt", exit_code=2), 2, "none.txt")


def test_a_report_never_replaces_part_of_an_export(run_evaluate):
    shutil.copytree(BUNDLED_DIRECTORY, "export")
    assert_one_line(
        run_evaluate("photo.jpg style.jpg --model export --report export/stylekit.json", exit_code=2),
        2,
        "is an input",
    )


def test_jpeg_is_applied_once_to_every_source(run_evaluate):
    def save_result(image, directory, suffix, **options):
        Path(directory).mkdir()
        image.save(path := f"{directory}/cat__style.{suffix}", **options)
        return Image.open(path)

    def compute_expected_psnr(image, quality=None):
        if quality:
            image.save("again.jpg", quality=quality)
        return peak_signal_noise_ratio(
            np.array(CONTENT), np.array(Image.open("again.jpg") if quality else image)
        )

    CONTENT.save("cat.png")
    large = save_result(load_example("chelsea", (144, 96)), "large", "jpg", quality=30)
    expected = {
        "default": compute_expected_psnr(CONTENT, 50),
        "lossless": compute_expected_psnr(save_result(CONTENT, "lossless", "png"), 50),
        "finer": compute_expected_psnr(save_result(CONTENT, "finer", "jpg", quality=60), 50),
        "same": compute_expected_psnr(save_result(CONTENT, "same", "jpg", quality=50)),
        "coarser": compute_expected_psnr(save_result(CONTENT, "coarser", "jpg", quality=40)),
        "large": compute_expected_psnr(large.resize(CONTENT.size, Image.Resampling.LANCZOS), 50),
    }
    output_flags = " ".join(f"--outputs {name}" for name in list(expected)[1:])
    result = run_evaluate(f"cat.png style.jpg --model default --strength 0 {output_flags} --jpeg 50 --json")
    scores = {row["source"]: row["psnr"] for row in json.loads(result.stdout)["means"]}
    assert scores == pytest.approx(expected, abs=1e-4)


def test_an_inverted_white_mask_leaves_the_content_unchanged(run_evaluate):
    Image.new("L", (96, 64), 255).save("white.png")
    assert (
        get_first_means(run_evaluate("photo.jpg style.jpg --json --mask white.png --invert-mask"))["lpips"]
        == 0
    )


def test_settings_for_saving_and_video_pass_in_a_shared_file_but_cannot_be_set(run_evaluate):
    Path("all.yaml").write_text("stylize: {sheet: all.jpg, fps: 12, seed: 4}")
    controls = json.loads(run_evaluate("photo.jpg style.jpg --config all.yaml --json").stdout)["settings"][
        "stylize"
    ]
    assert controls["seed"] == 4 and not controls.keys() & {"sheet", "fps"}
    assert_one_line(
        run_evaluate("photo.jpg style.jpg --set stylize.dpi=300", exit_code=2), 2, "would change nothing"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_csv_names_are_distinct_and_never_formulas_under_any_separator(run_evaluate):
    names = [b"caf\xe9", b"caf\xe8", b"a;=2+2;", b"a;'=2+2;", b'a;"=2+2', b"a\t@b", b"a,-1", b"a\n+1"]
    Path("odd").mkdir()
    for name in names:
        shutil.copy("photo.jpg", b"odd/" + name + b".jpg")
    run_evaluate("odd style.jpg --report r.csv")
    text = Path("r.csv").read_text("utf-8")
    contents = {row["content"] for row in csv.DictReader(io.StringIO(text))}
    assert len(contents) == len(names) and r"odd/caf\xe9.jpg" in contents
    for separator in ";\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip('"').startswith(tuple("=+-@"))]


@pytest.mark.parametrize("name", ["r.csv", "r.json", "r.html"])
def test_a_report_replaces_only_a_report(run_evaluate, name):
    Path(name).write_text("mine")
    assert_one_line(
        run_evaluate(f"photo.jpg style.jpg --report {name}", exit_code=1), 1, name, "did not write"
    )
    assert Path(name).read_text() == "mine"
    Path(name).unlink()
    for seed in (1, 2):
        run_evaluate(f"photo.jpg style.jpg --seed {seed} --report {name}")
    assert re.search(r'seed(=|"+: )2', Path(name).read_text("utf-8"))
