/** The full-size download, with its progress. The button cancels a download that is in progress. */

import { stylizeWithProgress } from "./api.js";
import { getElement, saveBlob, showError } from "./dom.js";

const [button, progress, status] = ["download", "download-progress", "download-status"].map(getElement);
const IDLE_LABEL = button.textContent;
let controller = null;

export async function toggleDownload(fields, filename) {
  if (controller) return controller.abort();
  controller = new AbortController();
  showError("download-error", null);
  button.textContent = "Cancel";
  status.textContent = "Stylizing at full size…";
  progress.removeAttribute("value");
  progress.hidden = false;
  try {
    const showProgress = (fraction) => fraction && (progress.value = fraction);
    const { blob, width, height } = await stylizeWithProgress(fields, showProgress, controller.signal);
    saveBlob(blob, filename);
    status.textContent = `Saved ${width} × ${height}, ${(blob.size / 1e6).toFixed(2)} MB`;
  } catch (error) {
    status.textContent = "";
    if (!controller.signal.aborted) showError("download-error", error);
  }
  controller = null;
  button.textContent = IDLE_LABEL;
  progress.hidden = true;
}
