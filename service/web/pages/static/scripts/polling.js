// Keeps a page up to date. The status 204 means that the page as a whole has changed.

import { applyFragment } from "./fragments.js";
import { clearFailure, sendRequest, showFailure } from "./http.js";

const INITIAL_INTERVAL_MS = 200;
const BACKOFF_FACTOR = 1.4;
const RELOAD_STATUSES = [204, 401, 404];

const { pollUrl, maxIntervalMs } = document.querySelector("[data-poll-url]").dataset;
let hasFailed = false;
let isReloading = false; // a further reload would cancel a slow one

async function updatePage() {
  const response = await sendRequest(pollUrl).catch((error) => error);
  isReloading = RELOAD_STATUSES.includes(response.status);
  if (isReloading) return location.reload();
  if (response instanceof Error) throw response;
  applyFragment(await response.text());
  if (hasFailed) clearFailure();
  hasFailed = false;
}

function scheduleUpdate(intervalMs) {
  setTimeout(async () => {
    try {
      if (!document.hidden) await updatePage();
    } catch (error) {
      hasFailed = true;
      showFailure(error);
    }
    if (!isReloading) scheduleUpdate(Math.min(BACKOFF_FACTOR * intervalMs, maxIntervalMs));
  }, intervalMs);
}

scheduleUpdate(INITIAL_INTERVAL_MS);
