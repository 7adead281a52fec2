// <ensemble-catalog> offers the ensembles that are not installed, at the end of the ensemble menu.

import { sendRequest, showFailure } from "./http.js";

const POLL_INTERVAL_MS = 700;
const isRunning = ({ status }) => status === "downloading" || status === "verifying";

// The menu is replaced whenever the form changes, so the state is kept outside the element.
let catalog;
let timer;
let requestedName; // to be selected once it is installed

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createAction(entry) {
  if (!catalog.can_install) {
    return createElement("small", {}, "The server's administrator can install it.");
  }
  if (isRunning(entry)) {
    const bar = createElement("progress", { ariaLabel: `Installing ${entry.name}` });
    if (entry.status === "downloading") bar.value = entry.progress;
    const text = entry.status === "downloading" ? `${Math.floor(100 * entry.progress)}% downloaded` : "Verifying the model";
    return createElement("div", {}, bar, createElement("small", {}, text));
  }
  const size = `${Math.round(entry.size_bytes / 1e6).toLocaleString("en")} MB`;
  const properties = { type: "button", id: `install-${entry.name}`, onclick: () => startInstallation(entry.name) };
  return createElement("button", properties, `Install ${entry.name} (${size})`);
}

function createRow(entry) {
  const language = entry.language ? new Intl.DisplayNames("en", { type: "language" }).of(entry.language) : "Multilingual";
  const row = createElement(
    "li",
    {},
    createElement("span", {}, createElement("b", {}, entry.name), `: ${entry.description}`),
    createElement("small", {}, `${language}. Licence: ${entry.licence}. ${entry.validation?.summary ?? ""}`),
    createAction(entry),
  );
  if (entry.error) row.append(createElement("p", { className: "error", role: "alert" }, entry.error));
  return row;
}

function renderCatalog() {
  const element = document.querySelector("ensemble-catalog");
  if (!element) return;
  const entries = catalog.ensembles.filter(({ status }) => status !== "installed");
  const focusedId = document.activeElement.id;
  element.replaceChildren();
  if (!entries.length) return;
  element.append(createElement("h3", {}, "Not installed"), createElement("ul", {}, ...entries.map(createRow)));
  if (focusedId.startsWith("install-")) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

// The change makes the server render the menu again, now with this ensemble in it.
function selectEnsemble(name) {
  const input = createElement("input", { type: "checkbox", name: "ensemble", value: name, hidden: true });
  document.querySelector("#option-ensemble").append(input);
  input.click();
}

async function refreshCatalog() {
  clearTimeout(timer);
  try {
    catalog = await (await sendRequest("/api/v1/catalog")).json();
  } catch (error) {
    showFailure(error, { label: "Try again", callback: refreshCatalog });
    return;
  }
  renderCatalog();
  if (catalog.ensembles.some(({ name, status }) => name === requestedName && status === "installed")) {
    selectEnsemble(requestedName);
    requestedName = undefined;
  }
  const runningEntry = catalog.ensembles.find(isRunning);
  if (runningEntry) {
    requestedName ??= runningEntry.name;
    timer = setTimeout(refreshCatalog, POLL_INTERVAL_MS);
  }
}

async function startInstallation(name) {
  try {
    await sendRequest(`/api/v1/catalog/${name}/install`, { method: "POST" });
  } catch (error) {
    showFailure(error);
    return;
  }
  requestedName = name;
  await refreshCatalog();
}

customElements.define(
  "ensemble-catalog",
  class extends HTMLElement {
    connectedCallback() {
      if (catalog) renderCatalog();
      else refreshCatalog();
    }
  },
);
