// Reads the fields that templates/fields.html renders, as option values in the API's syntax.

import { isTextInput } from "./fragments.js";

function readField(field) {
  if (field.querySelector("[type=checkbox]")) {
    return [...field.querySelectorAll("input:checked")].map((input) => input.value).join(",");
  }
  const rows = [...field.querySelectorAll(".menu-row")].map((row) =>
    [...row.querySelectorAll("select")].map((menu) => menu.value).filter(Boolean).join(field.dataset.separator),
  );
  if (!rows.length) return field.querySelector("select, input").value.trim();
  // An empty row of a per-version option keeps its position, so that no column shifts to another version.
  const keepsEmptyRows = field.dataset.kind === "per_text" && rows.some(Boolean);
  return (keepsEmptyRows ? rows : rows.filter(Boolean)).join(",");
}

function focusField(field) {
  for (const panel of document.querySelectorAll("details")) panel.open ||= panel.contains(field);
  field.hidden = false;
  field.scrollIntoView({ block: "center" });
  field.querySelector("select, input").focus();
}

// Returns a copy of `options` with `changes`, in which an empty value removes the option.
export function mergeOptions(options, changes) {
  return Object.fromEntries(Object.entries({ ...options, ...changes }).filter(([, value]) => value));
}

export function readOptions(root) {
  const fields = [...root.querySelectorAll("[data-option]")];
  return mergeOptions({}, Object.fromEntries(fields.map((field) => [field.dataset.option, readField(field)])));
}

// Calls `onChange(changes, { isTyping })` when a field or a remedy inside `root` sets options.
export function watchOptions(root, onChange) {
  // Typing is handled as it happens. A change on blur would re-render the page during a click.
  root.addEventListener("input", ({ target }) => {
    const field = target.closest("[data-option]");
    if (!field) return;
    field.toggleAttribute("data-edited", true); // so that it differs from the field in any fragment
    const isUnreadable = target.validity.badInput; // a number input reports such text as empty
    const value = isUnreadable ? "?" : readField(field);
    onChange({ [field.dataset.option]: value }, { isTyping: isTextInput(target) });
  });
  root.addEventListener("click", (event) => {
    const { setOptions, focusOption } = event.target.closest("[data-set-options], [data-focus-option]")?.dataset ?? {};
    if (setOptions) onChange(JSON.parse(setOptions), {});
    if (focusOption) {
      event.preventDefault();
      focusField(document.getElementById(`option-${focusOption}`));
    }
  });
  // Enter in a text input must not submit a form whose fields apply themselves.
  root.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("[data-option] input")) event.preventDefault();
  });
}
