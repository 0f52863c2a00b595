/** The list of styles. Each one's thumbnail is rendered from the photo once it scrolls into view. */

import { postImage } from "./api.js";
import { getElement, setImageBlob, setImageUrl, showError } from "./dom.js";

const DEFAULT_STYLE = "starry-night";
const THUMBNAIL_SIDE = 208;

const list = getElement("styles");
const styles = new Map(); // By label element.
const observer = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) styles.get(entry.target).isVisible = entry.isIntersecting;
    renderThumbnails();
  },
  { root: list, rootMargin: "0px 240px" },
);
let content = null;
let isRendering = false;
let waitUntilIdle;

/** The selected style: its `name`, and its `value` for the API. Undefined for a model that takes no style. */
export const getSelectedStyle = () => styles.get(list.querySelector("label:has(:checked)"));

export function initializeGallery(builtinStyles, onChange, waitForPreview) {
  waitUntilIdle = waitForPreview;
  getElement("style-section").hidden = builtinStyles.length === 0;
  for (const { name, title, artist, year, image } of builtinStyles) {
    const credit = [title, artist, year].filter(Boolean).join(", ");
    const label = createItem({ name, value: name, credit, imageUrl: `.${image}` }, name.replaceAll("-", " "));
    label.querySelector("img").src = `.${image}`;
    if (name === DEFAULT_STYLE) list.prepend(label);
    else list.append(label);
  }
  list.addEventListener("change", () => {
    getElement("style-credit").textContent = getSelectedStyle().credit;
    onChange();
  });
  // A mouse has only a vertical wheel.
  list.addEventListener("wheel", (event) => event.deltaX || list.scrollBy(event.deltaY, 0), { passive: true });
  list.querySelector("input")?.click();
}

export function setThumbnailContent(blob) {
  content = blob;
  for (const [label, style] of styles) {
    // Until it is rendered again, a thumbnail must not show the previous photo.
    if (style.imageUrl) setImageUrl(label.querySelector("img"), style.imageUrl);
  }
  renderThumbnails();
}

/** The server validates `file` by stylizing a sample with it, so a bad file is never added. */
export async function addCustomStyle(file) {
  showError("style-error", null);
  try {
    const sample = content ?? (await (await fetch(`styles/${DEFAULT_STYLE}.webp`)).blob());
    const isImage = !file.name.toLowerCase().endsWith(".cube");
    let { blob } = await postImage("v1/stylize", { content: sample, style: file, size: THUMBNAIL_SIDE });
    if (isImage && sample !== content) ({ blob } = await postImage("v1/decode", { content: file, size: THUMBNAIL_SIDE }));
    const label = createItem({ name: file.name, value: file, credit: file.name, renderedContent: sample }, file.name);
    setImageBlob(label.querySelector("img"), blob);
    list.prepend(label);
    label.control.click();
    list.scrollLeft = 0;
  } catch (error) {
    showError("style-error", { message: `Cannot use ${file.name}: ${error.message}` });
  }
}

function createItem(style, caption) {
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const label = create("label", { title: style.credit });
  label.append(
    create("input", { type: "radio", name: "style", value: style.name }),
    create("img", { alt: "", loading: "lazy" }),
    create("span", { textContent: caption }),
  );
  styles.set(label, style);
  observer.observe(label);
  return label;
}

/** One at a time, and only between previews, so that a preview waits for at most one thumbnail. */
async function renderThumbnails() {
  if (isRendering || !content) return;
  isRendering = true;
  for (;;) {
    await waitUntilIdle();
    const label = [...list.children].find((x) => styles.get(x).isVisible && styles.get(x).renderedContent !== content);
    if (!label) break;
    const style = styles.get(label);
    style.renderedContent = content;
    try {
      const { blob } = await postImage("v1/stylize", { content, style: style.value, size: THUMBNAIL_SIDE, quality: 80 });
      if (style.renderedContent === content) setImageBlob(label.querySelector("img"), blob);
    } catch (error) {
      style.renderedContent = null;
      showError("style-error", { message: `Cannot render the thumbnail of ${style.name}: ${error.message}` });
      break;
    }
  }
  isRendering = false;
}
