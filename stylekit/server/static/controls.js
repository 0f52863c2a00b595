/** The controls form. Its ranges and defaults come from the API's schema. */

import { getElement } from "./dom.js";

const form = getElement("controls");

export function initializeControls(schemas, onChange) {
  for (const input of form.querySelectorAll("[type=range], [type=number]")) {
    const { minimum, maximum, default: defaultValue } = schemas[input.name];
    Object.assign(input, { min: minimum, max: maximum, defaultValue });
  }
  const handleChange = () => {
    updateForm();
    onChange();
  };
  form.addEventListener("input", handleChange);
  form.addEventListener("reset", () => setTimeout(handleChange)); // The event precedes the reset.
  form.addEventListener("submit", (event) => event.preventDefault());
  updateForm();
}

export const isPaintMode = () => form.elements.mode.value === "paint";

/** The controls that apply in the current mode and differ from their defaults. */
export function readControls() {
  const controls = {};
  for (const input of form.querySelectorAll("input:enabled")) {
    if (input.type === "radio") {
      if (input.checked && !input.defaultChecked) controls[input.name] = input.value;
    } else if (input.type === "checkbox") {
      if (input.checked !== input.defaultChecked) controls[input.name] = input.name === "faces" ? "off" : true;
    } else if (input.value !== "" && Number(input.value) !== Number(input.defaultValue)) {
      controls[input.name] = input.value;
    }
  }
  return controls;
}

/** Show `error` below the control that it names. Return false if it names none. */
export function showControlError(error) {
  const field = error?.field && form.querySelector(`.field:has([name="${CSS.escape(error.field)}"])`);
  const message = getElement("control-error");
  message.textContent = field ? error.message : "";
  if (field) field.append(message);
  return Boolean(field);
}

function updateForm() {
  getElement("paint-controls").disabled = !isPaintMode();
  for (const output of form.querySelectorAll("output")) {
    output.textContent = getElement(output.htmlFor.value).valueAsNumber.toFixed(2);
  }
}
