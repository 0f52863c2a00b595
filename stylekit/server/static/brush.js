/** The brush that paints the detail mask, by pointer or by keyboard. */

import { encodeCanvas, getElement, isPressed, setPressed } from "./dom.js";

const MASK_LONG_SIDE = 1024;
const KEY_STEP = 0.025; // Of the image's width or height.
const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const [canvas, toggle, erase, size] = ["mask", "brush", "erase", "brush-size"].map(getElement);
const context = canvas.getContext("2d", { willReadFrequently: true });
let position = { x: 0.5, y: 0.5 };
let mask = null;
let revision = 0;

/** The mask as a PNG blob, or null if it is empty. */
export const getMask = () => mask;

export function initializeBrush(onChange) {
  const commitMask = async () => {
    const ownRevision = ++revision;
    const blob = await encodeMask();
    if (ownRevision !== revision) return;
    mask = blob;
    onChange();
  };
  toggle.addEventListener("click", () => setBrushActive(!isPressed(toggle)));
  erase.addEventListener("click", () => setPressed(erase, !isPressed(erase)));
  getElement("clear-mask").addEventListener("click", () => {
    context.reset();
    commitMask();
  });
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    moveBrush(getPointerPosition(event), false);
    moveBrush(position, true);
  });
  canvas.addEventListener("pointermove", (event) => {
    moveBrush(getPointerPosition(event), canvas.hasPointerCapture(event.pointerId));
  });
  canvas.addEventListener("lostpointercapture", commitMask);
  canvas.addEventListener("focus", () => moveBrush(position, false));
  canvas.addEventListener("keydown", (event) => {
    const direction = KEY_DIRECTIONS[event.key];
    if (direction) {
      const [x, y] = [position.x, position.y].map((value, axis) => value + KEY_STEP * direction[axis]);
      moveBrush({ x: Math.min(1, Math.max(0, x)), y: Math.min(1, Math.max(0, y)) }, false);
    } else if (event.key === " ") {
      moveBrush(position, true);
      commitMask();
    } else return;
    event.preventDefault();
  });
}

/** Clear the mask, and give it the aspect ratio of a new image. */
export function resetBrush(width, height) {
  const scale = MASK_LONG_SIDE / Math.max(width, height);
  [canvas.width, canvas.height] = [width, height].map((side) => Math.max(1, Math.round(side * scale)));
  mask = null;
  revision++;
}

export function setBrushEnabled(isEnabled) {
  toggle.disabled = !isEnabled;
  if (!isEnabled) setBrushActive(false);
}

function setBrushActive(isActive) {
  setPressed(toggle, isActive);
  getElement("frame").classList.toggle("brushing", isActive);
  getElement("brush-options").hidden = !isActive;
  getElement("compare").disabled = isActive;
  canvas.tabIndex = isActive ? 0 : -1;
  if (isActive) canvas.focus({ preventScroll: true });
}

function getPointerPosition(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return { x: (event.clientX - left) / width, y: (event.clientY - top) / height };
}

function moveBrush(target, isPainting) {
  const diameter = (size.value / 100) * Math.min(canvas.width, canvas.height);
  if (isPainting) {
    context.globalCompositeOperation = isPressed(erase) ? "destination-out" : "source-over";
    Object.assign(context, { strokeStyle: "#ff2d78", lineCap: "round", lineWidth: diameter });
    context.beginPath();
    context.moveTo(position.x * canvas.width, position.y * canvas.height);
    context.lineTo(target.x * canvas.width + 0.01, target.y * canvas.height); // A zero-length line is not drawn.
    context.stroke();
  }
  position = target;
  const style = { left: target.x, top: target.y, width: diameter / canvas.width };
  for (const [name, fraction] of Object.entries(style)) getElement("brush-cursor").style[name] = `${100 * fraction}%`;
}

/** White on black, without alpha or antialiasing: an erased stroke leaves a faint outline. */
async function encodeMask() {
  const image = context.getImageData(0, 0, canvas.width, canvas.height);
  let isEmpty = true;
  for (let index = 0; index < image.data.length; index += 4) {
    const isSelected = image.data[index + 3] > 127;
    isEmpty &&= !isSelected;
    image.data.fill(isSelected ? 255 : 0, index, index + 3)[index + 3] = 255;
  }
  if (isEmpty) return null;
  const output = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  output.getContext("2d").putImageData(image, 0, 0);
  return encodeCanvas(output, "image/png");
}
