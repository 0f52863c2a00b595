/** The image viewer: the before-and-after comparison, and the 100% view. */

import { getElement, isPressed, setImageBlob, setPressed } from "./dom.js";

const [viewport, frame, compare, actualSize] = ["viewport", "frame", "compare", "actual-size"].map(getElement);

export const isActualSize = () => isPressed(actualSize);

export function initializeViewer(onZoom) {
  actualSize.addEventListener("click", () => {
    setActualSize(!isActualSize());
    onZoom();
  });
  compare.addEventListener("input", updateSplit);
  viewport.addEventListener("scroll", updateSplit);
  new ResizeObserver(updateSplit).observe(frame);
  frame.addEventListener("pointerdown", (event) => {
    if (event.target.id === "mask" || event.button) return;
    frame.setPointerCapture(event.pointerId);
    if (!isActualSize()) moveSplit(event);
  });
  frame.addEventListener("pointermove", (event) => {
    if (!frame.hasPointerCapture(event.pointerId)) return;
    if (isActualSize()) viewport.scrollBy(-event.movementX, -event.movementY);
    else moveSplit(event);
  });
}

/** Show the viewer, fitted to an image of this size. */
export function resetViewer(width, height) {
  viewport.style.setProperty("--ratio", width / height);
  viewport.style.setProperty("--actual-width", `${width / devicePixelRatio}px`);
  getElement("empty-state").hidden = true;
  viewport.hidden = getElement("toolbar").hidden = false;
  setActualSize(false);
}

export function showImages({ before, after }) {
  if (before) setImageBlob(getElement("before"), before);
  if (after) setImageBlob(getElement("after"), after);
}

export function showStatus(text, isBusy = false) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("busy", isBusy);
  viewport.ariaBusy = String(isBusy);
}

function setActualSize(value) {
  setPressed(actualSize, value);
  viewport.classList.toggle("actual-size", value);
  viewport.scrollTo((viewport.scrollWidth - viewport.clientWidth) / 2, (viewport.scrollHeight - viewport.clientHeight) / 2);
}

/** The slider spans the visible part of the image, so that the divider stays in view at 100%. */
function getVisibleSpan() {
  const [outer, inner] = [viewport, frame].map((element) => element.getBoundingClientRect());
  const left = Math.max(outer.left, inner.left);
  return { left, offset: left - inner.left, width: Math.min(outer.right, inner.right) - left };
}

function moveSplit(event) {
  const { left, width } = getVisibleSpan();
  compare.value = (100 * (event.clientX - left)) / width;
  updateSplit();
}

function updateSplit() {
  const { offset, width } = getVisibleSpan();
  frame.style.setProperty("--split", `${offset + (width * compare.value) / 100}px`);
  getElement("divider").hidden = compare.value === "0";
}
