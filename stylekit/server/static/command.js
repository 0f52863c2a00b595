/** The equivalent command line, for a POSIX shell. */

import { getElement } from "./dom.js";

export const MASK_FILENAME = "detail-mask.png";

const quoteArgument = (text) => (/^[\w./:+,-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** Without a directory, a leading hyphen would be parsed as an option, and a tilde as a home directory. */
const toPath = (name) => (/^[-~]/.test(name) ? `./${name}` : name);

const getStem = (name) => name.replace(/(?<=.)\.[^.]*$/, "");

export const getOutputName = (contentName, styleName, format) =>
  `${getStem(contentName)}__${getStem(styleName ?? "stylized")}.${format}`;

export function showCommand({ contentName, styleName, model, controls, hasMask, format }) {
  const words = ["stylekit", "stylize", toPath(contentName), toPath(styleName ?? model)];
  if (model && styleName) words.push("--model", model);
  for (const [name, value] of Object.entries(controls)) {
    words.push(`--${name.replaceAll("_", "-")}`, ...(value === true ? [] : [value]));
  }
  if (hasMask) words.push("--detail-mask", MASK_FILENAME);
  words.push("-o", toPath(getOutputName(contentName, styleName, format)));
  // An element for each word, so that a line does not break at a hyphen.
  const spans = words.map((word) => Object.assign(document.createElement("span"), { textContent: quoteArgument(word) }));
  getElement("command").replaceChildren(...spans.flatMap((span) => [" ", span]).slice(1));
  getElement("copy-status").textContent = "";
}

getElement("copy").addEventListener("click", async () => {
  const command = getElement("command");
  try {
    await navigator.clipboard.writeText(command.textContent);
    getElement("copy-status").textContent = "Copied. Run it in the photo's directory.";
  } catch {
    getSelection().selectAllChildren(command);
    getElement("copy-status").textContent = "The browser denied clipboard access. The command is selected: copy it.";
  }
});
