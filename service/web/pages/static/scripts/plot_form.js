// Saves the plot of a measure and a region. A failure is shown on the page, not as a JSON document.

import { clearFailure, sendRequest, showFailure } from "./http.js";
import { readOptions } from "./options.js";

const form = document.querySelector("#plot-form");

form.onclick = async ({ target }) => {
  const { plotUrl } = target.dataset;
  if (!plotUrl) return;
  const options = readOptions(form);
  try {
    const image = await (await sendRequest(`${plotUrl}?${new URLSearchParams(options)}`)).blob();
    const download = [...Object.values(options), plotUrl.split("/").pop()].join("-");
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(image), download }).click();
    clearFailure();
  } catch (error) {
    showFailure(error);
  }
};
