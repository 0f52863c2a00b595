/** The page's state, and the wiring of its parts. */

import { getJson, postImage, setToken, stylizeWithProgress } from "./api.js";
import { getMask, initializeBrush, resetBrush, setBrushEnabled } from "./brush.js";
import { getOutputName, MASK_FILENAME, showCommand } from "./command.js";
import { initializeControls, isPaintMode, readControls, showControlError } from "./controls.js";
import { bindFilePicker, getElement, saveBlob, setPressed, showError } from "./dom.js";
import { toggleDownload } from "./download.js";
import { addCustomStyle, getSelectedStyle, initializeGallery, setThumbnailContent } from "./gallery.js";
import { PreviewScheduler } from "./preview.js";
import { initializeViewer, isActualSize, resetViewer, showImages, showStatus } from "./viewer.js";
import { Webcam } from "./webcam.js";

// Short sides. Previews are made from a reduced copy, so that the original is not decoded for each one.
const REDUCED_SIDE = 1024;
const PREVIEW_SIDE = 768;

const previews = new PreviewScheduler(renderPreview);
let photo = null; // { file, reduced, decoded, width, height }
let webcam = null;
let sourceRevision = 0; // Identifies the latest choice of a photo or the webcam.
let model = null;
let limits;

const getActiveMask = () => (isPaintMode() ? getMask() : null);

const getFields = () => ({ style: getSelectedStyle()?.value, ...readControls(), detail_mask: getActiveMask() });

function handleChange() {
  updatePanel();
  if (isActualSize()) previews.cancel(); // A full-size result takes too long to wait for.
  if (photo) previews.schedule();
}

function updatePanel() {
  const hasMask = Boolean(getActiveMask());
  getElement("save-mask").hidden = !hasMask;
  getElement("download").disabled = !photo;
  getElement("actual-size").disabled = Boolean(webcam);
  setBrushEnabled(isPaintMode() && !webcam);
  showCommand({
    contentName: photo?.file.name ?? "photo.jpg",
    styleName: getSelectedStyle()?.name,
    controls: readControls(),
    format: getElement("format").value,
    model,
    hasMask,
  });
}

async function renderPreview(signal) {
  try {
    const images = await (webcam ? renderFrame(signal) : renderPhoto(signal));
    signal.throwIfAborted();
    showImages(images);
    showStatus(webcam ? "Live" : `${photo.width} × ${photo.height}`);
    showPreviewError(null);
    if (webcam) previews.schedule();
  } catch (error) {
    if (signal.aborted) return;
    showStatus("");
    showPreviewError(error);
  }
}

async function renderPhoto(signal) {
  const current = photo;
  showStatus("Stylizing…", true);
  if (!isActualSize()) {
    const size = Math.min(PREVIEW_SIDE, current.width, current.height);
    const { blob } = await postImage("v1/stylize", { content: current.reduced, ...getFields(), size }, { signal });
    return { before: current.reduced, after: blob };
  }
  current.decoded ??= (await postImage("v1/decode", { content: current.file }, { signal })).blob;
  const showProgress = (fraction) => showStatus(`Stylizing… ${Math.round(100 * fraction)}%`, true);
  const { blob } = await stylizeWithProgress({ content: current.file, ...getFields() }, showProgress, signal);
  return { before: current.decoded, after: blob };
}

async function renderFrame(signal) {
  const stream = webcam.streamId;
  const frame = await webcam.captureFrame();
  const { blob } = await postImage("v1/stylize", { content: frame.blob, ...getFields(), stream }, { signal });
  signal.throwIfAborted();
  if (frame.width !== photo.width) resetViewer(frame.width, frame.height); // A phone was rotated.
  photo = createFramePhoto(frame); // The latest frame is what is downloaded, and what stays when the webcam stops.
  return { before: frame.blob, after: blob };
}

function createFramePhoto({ blob, width, height }) {
  return { file: new File([blob], "webcam.jpg"), reduced: blob, width, height };
}

function showPreviewError(error) {
  const isStyleError = error?.field === "style";
  showError("style-error", isStyleError ? error : null);
  showError("preview-error", showControlError(error) || isStyleError ? null : error);
}

function setSource(newPhoto, newWebcam = null) {
  previews.cancel();
  webcam?.close();
  [photo, webcam] = [newPhoto, newWebcam];
  setPressed(getElement("webcam"), Boolean(webcam));
  resetViewer(photo.width, photo.height);
  resetBrush(photo.width, photo.height);
  showImages({ before: photo.reduced, after: photo.reduced });
  if (photo.reduced.type === "image/png") getElement("format").value = "png"; // JPEG would lose its transparency.
  handleChange();
  setThumbnailContent(photo.reduced);
}

async function openPhoto(file) {
  const revision = ++sourceRevision;
  showError("source-error", null);
  try {
    if (file.size > limits.max_request_bytes) {
      throw new Error(`it is larger than the limit of ${limits.max_request_bytes.toLocaleString("en")} bytes`);
    }
    const { blob, width, height } = await postImage("v1/decode", { content: file, size: REDUCED_SIDE });
    if (revision === sourceRevision) setSource({ file, reduced: blob, width, height });
  } catch (error) {
    const message = `Cannot open ${file.name}: ${error.message.replace(/^content /, "it ")}`;
    if (revision === sourceRevision) showError("source-error", { message });
  }
}

async function toggleWebcam() {
  const revision = ++sourceRevision;
  showError("source-error", null);
  if (webcam) return setSource(photo);
  try {
    const camera = await Webcam.open();
    const frame = await camera.captureFrame();
    if (revision === sourceRevision) setSource(createFramePhoto(frame), camera);
    else camera.close();
  } catch (error) {
    showError("source-error", error);
  }
}

function bindSources() {
  bindFilePicker(getElement("photo-input"), ["open-photo", "choose-photo"].map(getElement), openPhoto);
  bindFilePicker(getElement("style-input"), [getElement("add-style")], addCustomStyle);
  getElement("webcam").addEventListener("click", toggleWebcam);
  document.addEventListener("paste", ({ clipboardData: { files } }) => files.length && openPhoto(files[0]));
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    const [file] = event.dataTransfer.files;
    if (file) (event.target.closest("#style-section") ? addCustomStyle : openPhoto)(file);
  });
}

function bindExports() {
  const format = getElement("format");
  format.addEventListener("change", updatePanel);
  getElement("save-mask").addEventListener("click", () => saveBlob(getMask(), MASK_FILENAME));
  getElement("download").addEventListener("click", () => {
    const filename = getOutputName(photo.file.name, getSelectedStyle()?.name, format.value);
    toggleDownload({ content: photo.file, ...getFields(), format: format.value }, filename);
  });
}

async function startPage() {
  const [schema, styles, modelInfo] = await Promise.all(["openapi.json", "v1/styles", "v1/model"].map(getJson));
  const { properties } = schema.paths["/v1/stylize"].post.requestBody.content["multipart/form-data"].schema;
  [model, limits] = [modelInfo.name, schema.info["x-limits"]];
  setTokenFormVisible(false);
  initializeControls(properties, handleChange);
  initializeBrush(handleChange);
  initializeViewer(() => {
    previews.cancel();
    previews.schedule();
  });
  // A webcam's previews never end, so its thumbnails do not wait for them.
  initializeGallery(styles, handleChange, () => webcam || previews.waitUntilIdle());
  bindSources();
  bindExports();
  updatePanel();
}

function setTokenFormVisible(isVisible) {
  getElement("token-form").hidden = !isVisible;
  for (const element of document.querySelectorAll("main, header button")) element.hidden = isVisible;
}

function showStartError(error) {
  if (error.status !== 401) return showError("source-error", error);
  setTokenFormVisible(true);
  showError("token-error", getElement("token").value ? { message: "That token is wrong." } : null);
}

getElement("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(getElement("token").value);
  startPage().catch(showStartError);
});
// A fragment is never sent to a server. It is removed so that the token does not stay in the address bar.
const [, urlToken] = location.hash.match(/^#token=(.+)/) ?? [];
if (urlToken) {
  setToken(urlToken);
  history.replaceState(null, "", location.pathname);
}
startPage().catch(showStartError);
