/** DOM helpers. Text from users and from the server is only ever assigned to `textContent`. */

export const getElement = (id) => document.getElementById(id);

export const isPressed = (button) => button.ariaPressed === "true";

export function setPressed(button, value) {
  button.ariaPressed = String(value);
}

export function showError(id, error) {
  getElement(id).textContent = error?.message ?? "";
}

/** Replace the source of `image`, and release its previous blob. */
export function setImageUrl(image, url) {
  const previousUrl = image.src;
  image.src = url;
  URL.revokeObjectURL(previousUrl);
}

export const setImageBlob = (image, blob) => setImageUrl(image, URL.createObjectURL(blob));

export function saveBlob(blob, filename) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: filename });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const encodeCanvas = (canvas, ...options) => new Promise((resolve) => canvas.toBlob(resolve, ...options));

/** Call `onFile` for each file that is picked, including the same one twice. */
export function bindFilePicker(input, buttons, onFile) {
  for (const button of buttons) button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const [file] = input.files;
    input.value = "";
    if (file) onFile(file);
  });
}
