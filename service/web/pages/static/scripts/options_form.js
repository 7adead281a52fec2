// A form whose options are posted at each change, and answered with a fragment.

import { FragmentLoader } from "./fragments.js";
import { buildFormData } from "./http.js";
import { mergeOptions, watchOptions } from "./options.js";

for (const form of document.querySelectorAll("[data-options-url]")) {
  const { optionsUrl, initialUrl } = form.dataset;
  const loader = new FragmentLoader(form.querySelector("[data-output]"));
  let options = JSON.parse(form.dataset.options);
  const fileInputs = form.querySelectorAll("input[type=file]");

  function applyChanges(changes, timing) {
    options = mergeOptions(options, changes);
    for (const input of fileInputs) if (!options[input.name]) input.value = "";
    loader.load(() => [optionsUrl, { method: "POST", body: buildFormData(options) }], timing);
  }

  watchOptions(form, applyChanges);
  for (const input of fileInputs) {
    input.addEventListener("change", () => applyChanges({ [input.name]: input.files[0] }));
  }
  if (initialUrl) loader.load(() => [initialUrl]);
}
