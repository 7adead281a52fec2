// What every page has: local times, and buttons that send one request.

import { localizeTimes } from "./fragments.js";
import { sendRequest, showFailure } from "./http.js";

document.addEventListener("click", async ({ target }) => {
  const { method, url, confirmation, redirectUrl } = target.closest("button[data-method]")?.dataset ?? {};
  if (!method || (confirmation && !confirm(confirmation))) return;
  try {
    await sendRequest(url, { method });
    if (redirectUrl) location.href = redirectUrl;
    else location.reload();
  } catch (error) {
    showFailure(error);
  }
});
localizeTimes(document);
