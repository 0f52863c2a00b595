"""The page, in Chromium. The environment variable CHROMIUM names a browser that is not on PATH."""

import io
import os
import shlex
import shutil
from pathlib import Path

import pillow_heif
import pytest
from conftest import load_example, measure_distance
from helpers.server import TOKEN, encode_example, start_server
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from stylekit.styles import list_styles

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH, and CHROMIUM is not set")
PHOTO = encode_example("chelsea", (72, 48))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    arguments = ["--use-fake-device-for-media-stream", "--disable-background-networking", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments, timeout=120_000)


@pytest.fixture(scope="module")
def server_url(stylizer):
    # Fewer styles mean fewer thumbnails to render for each photo.
    styles = [style for style in list_styles() if style.name in ("starry-night", "great-wave")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stylekit.server.app.list_styles", lambda: styles)
        with start_server(stylizer, worker_count=2) as client:
            patch.undo()
            yield str(client.base_url)


@pytest.fixture
def page(browser, server_url):
    """Fails the test if the page throws an error or requests another site."""
    errors, urls = [], []
    with browser.new_context(permissions=["camera", "clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server_url)
        expect(page.locator("#command")).to_contain_text("starry-night")
        yield page
    assert not errors and all(url.removeprefix("blob:").startswith("http://127.0.0.1:") for url in urls)


def choose_file(page, button_name, name, data):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button_name).press("Enter")
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})


def open_photo(page, name="cat.png", data=PHOTO, size="72 \u00d7 48"):
    choose_file(page, "Open photo", name, data)
    expect(page.locator("#status")).to_have_text(size)


def wait_for_preview(page):
    expect(page.locator("#viewport")).to_have_attribute("aria-busy", "false")


def read_displayed_image(page, element_id="after"):
    script = """async (image) => {
        await image.decode();
        const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight);
        canvas.getContext("2d").drawImage(image, 0, 0);
        return (await (await canvas.convertToBlob()).bytes()).join();
    }"""
    data = bytes(map(int, page.locator(f"#{element_id}").evaluate(script).split(",")))
    return Image.open(io.BytesIO(data)).convert("RGB")


def download_file(page, button_name, path):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    download.value.save_as(path)
    return download.value.suggested_filename


def test_a_photo_can_be_picked_as_heic_dropped_or_pasted(page):
    pillow_heif.from_pillow(load_example("coffee", (64, 80))).save(heic := io.BytesIO())
    open_photo(page, "a.heic", heic.getvalue(), "64 \u00d7 80")
    assert measure_distance(read_displayed_image(page, "before"), load_example("coffee", (64, 80))) < 10
    expect(page.locator("#styles img[src^='blob:']")).to_have_count(2)
    script = """([type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], `${type}.png`));
        const options = { bubbles: true, dataTransfer: data, clipboardData: data };
        document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
    }"""
    for event_type in ("drop", "paste"):
        page.evaluate(script, [event_type, list(PHOTO)])
        expect(page.locator("#command")).to_contain_text(f"stylize {event_type}.png")


def test_the_copied_command_reproduces_the_download(page, cli):
    Path(name := "-it's $(a) <b>cat.png").write_bytes(PHOTO)
    open_photo(page, name)
    page.get_by_role("radio", name="starry night").press("ArrowRight")
    page.get_by_role("slider", name="Detail").press("ArrowLeft")
    page.get_by_label("Keep the photo's colors").press("Space")
    page.get_by_role("button", name="Detail brush").press("Enter")
    for key in ["ArrowLeft"] * 10 + ["Space"]:
        page.keyboard.press(key)
    page.get_by_label("Format").select_option("png")
    download_file(page, "Save mask", "detail-mask.png")
    mask = Image.open("detail-mask.png").convert("L")
    assert [mask.getpixel((mask.width * x // 4, mask.height // 2)) for x in (1, 2)] == [255, 0]
    assert download_file(page, "Download full size", "download.png").endswith("cat__great-wave.png")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy-status")).to_contain_text("Copied")
    _, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert {"great-wave", "--detail", "0.55", "--keep-color", "--detail-mask"} < set(arguments)
    cli(*arguments, "--device", "cpu")
    assert measure_distance(arguments[-1], "download.png") == 0


def test_the_brush_paints_and_erases_by_pointer(page):
    open_photo(page)
    page.get_by_role("button", name="Detail brush").click()
    page.locator("#mask").click()
    expect(page.locator("#command")).to_contain_text("--detail-mask")
    page.get_by_role("button", name="Erase").click()
    page.locator("#brush-size").press("End")
    page.locator("#mask").click()
    expect(page.locator("#command")).not_to_contain_text("--detail-mask")


def test_the_latest_controls_win_over_a_delayed_response(page):
    open_photo(page)
    expect(page.locator("#styles img[src^='blob:']")).to_have_count(2)
    assert measure_distance(read_displayed_image(page), read_displayed_image(page, "before")) > 10
    delayed = []
    page.route("**/v1/stylize", lambda route: route.continue_() if delayed else delayed.append(route))
    with page.expect_request("**/v1/stylize"):
        page.get_by_role("slider", name="Strength").fill("0.9")
    page.get_by_role("slider", name="Strength").fill("0")
    with page.expect_response("**/v1/stylize"):
        delayed[0].continue_()
    wait_for_preview(page)
    assert measure_distance(read_displayed_image(page), read_displayed_image(page, "before")) < 1


def test_the_comparison_and_the_actual_size_view(page):
    page.get_by_label("Color only").check()
    open_photo(page, data=encode_example("coffee", (1500, 1100), "JPEG"), size="1500 \u00d7 1100")
    box = page.locator("#frame").bounding_box()
    page.mouse.click(box["x"] + 0.75 * box["width"], box["y"] + 10)
    expect(page.get_by_label("Compare")).to_have_value("75")
    assert page.locator("#divider").bounding_box()["x"] == pytest.approx(
        box["x"] + 0.75 * box["width"], abs=2
    )
    page.get_by_role("button", name="100%").click()
    for element_id in ("before", "after"):
        expect(page.locator(f"#{element_id}")).to_have_js_property("naturalWidth", 1500)
    assert page.locator("#after").bounding_box()["width"] == 1500
    expect(page.locator("#divider")).to_be_in_viewport()


def test_a_download_shows_progress_and_can_be_cancelled(page):
    open_photo(page)
    page.route("**/v1/stylize", lambda _: None)
    page.route("**/v1/progress/*", lambda route: route.fulfill(json={"fraction": 0.5}))
    page.get_by_role("button", name="Download full size").click()
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.locator("#download-error")).to_be_empty()


def test_a_custom_style_is_added_and_errors_are_beside_their_causes(page, stylizer):
    choose_file(page, "Open photo", "<i>notes.jpg", b"text")
    expect(page.locator("header").get_by_role("alert")).to_contain_text("<i>notes.jpg: it is not an image")
    open_photo(page)
    choose_file(page, "Add your own", "bad.jpg", b"text")
    expect(page.locator("#style-section").get_by_role("alert")).to_contain_text("bad.jpg")
    choose_file(page, "Add your own", "mine.png", style := encode_example("facets"))
    expect(page.get_by_role("radio", name="mine.png")).to_be_checked()
    wait_for_preview(page)
    actual = read_displayed_image(page)
    errors = [measure_distance(actual, stylizer.stylize(PHOTO, x)) for x in (style, "starry-night")]
    assert errors[0] < errors[1] / 2
    page.get_by_label("Seed").fill("-1")
    expect(page.locator(".field:has(#seed)").get_by_role("alert")).to_contain_text("expected an integer")
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#control-error")).to_be_empty()


def test_the_webcam_is_stylized_until_it_is_stopped(page):
    page.evaluate("""() => {
        const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async () =>
            (window.camera = await getUserMedia({ video: { width: 160, height: 120 } }));
    }""")
    page.get_by_role("button", name="Webcam").click()
    expect(page.locator("#status")).to_have_text("Live")
    image = page.locator("#after")
    expect(image).not_to_have_attribute("src", image.get_attribute("src"))
    page.get_by_role("button", name="Webcam").click()
    expect(page.locator("#status")).to_have_text("160 \u00d7 120")
    assert not page.evaluate("camera.active")
    assert measure_distance(read_displayed_image(page), read_displayed_image(page, "before")) > 5


def test_a_phone_needs_no_horizontal_scrolling(page):
    page.set_viewport_size({"width": 320, "height": 700})
    open_photo(page, "a" * 100 + ".png")
    page.get_by_role("button", name="Detail brush").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_token_comes_from_the_url_or_from_a_prompt(page, stylizer):
    with start_server(stylizer, token=TOKEN) as client:
        page.goto(f"{client.base_url}#token={TOKEN}")
        expect(page.get_by_role("radio", name="starry night")).to_be_checked()
        assert TOKEN not in page.url
        page.evaluate("sessionStorage.clear()")
        page.reload()
        for token, expected_text in {"wrong": "That token is wrong", TOKEN: "Drop a photo here"}.items():
            page.get_by_label("This server needs its token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(expected_text)).to_be_visible()
