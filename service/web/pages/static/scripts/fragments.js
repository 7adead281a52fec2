// The server renders and escapes all HTML. A fragment updates the elements of the page that have
// `data-part` and the same id, so the rest of the page keeps its state.

import { clearFailure, sendRequest, showFailure } from "./http.js";

const TYPING_DELAY_MS = 300;

export function localizeTimes(root) {
  for (const element of root.querySelectorAll("time")) {
    element.textContent = new Date(element.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

export const isTextInput = (element) => element.matches("textarea, input:not([type=radio], [type=checkbox], [type=file])");

function replacePart(oldPart, newPart) {
  const isBeingTyped = oldPart.contains(document.activeElement) && isTextInput(document.activeElement);
  if (isBeingTyped || oldPart.isEqualNode(newPart)) return;
  for (const { id, open } of oldPart.querySelectorAll("details[id]")) {
    newPart.querySelector(`#${CSS.escape(id)}`)?.toggleAttribute("open", open);
  }
  oldPart.replaceWith(newPart);
}

// The focused control keeps the focus, and its position on the screen.
export function applyFragment(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  localizeTimes(template.content);
  const focusedId = document.activeElement.id;
  const previousTop = document.activeElement.getBoundingClientRect().top;
  for (const newPart of template.content.querySelectorAll("[data-part]")) {
    replacePart(document.getElementById(newPart.id), newPart);
  }
  const focused = document.getElementById(focusedId);
  focused?.focus({ preventScroll: true });
  if (focused?.closest("[data-option]")) scrollBy(0, focused.getBoundingClientRect().top - previousTop);
}

// Loads fragments, of which only the latest is applied. `container` is marked busy meanwhile.
// Requests never overlap, so the server handles them in order, and superseded ones are not sent.
export class FragmentLoader {
  #container;
  #latestId = 0;
  #pendingRequest;

  constructor(container) {
    this.#container = container;
  }

  cancel() {
    this.#latestId++;
    this.#container.ariaBusy = false;
  }

  // `buildRequest` returns (a promise of) [url, fetch options]. Resolves to whether it was applied.
  async load(buildRequest, { isTyping = false } = {}) {
    const id = ++this.#latestId;
    const isLatest = () => id === this.#latestId;
    const fetchFragment = async () => (await sendRequest(...(await buildRequest()))).text();
    this.#container.ariaBusy = true;
    if (isTyping) await new Promise((resolve) => setTimeout(resolve, TYPING_DELAY_MS));
    await this.#pendingRequest;
    if (!isLatest()) return false;
    this.#pendingRequest = fetchFragment().catch((error) => error);
    const result = await this.#pendingRequest;
    if (!isLatest()) return false;
    if (result instanceof Error) {
      // The container stays marked, because its content is out of date.
      showFailure(result, result.action ?? { label: "Try again", callback: () => this.load(buildRequest) });
      return false;
    }
    clearFailure();
    applyFragment(result);
    this.#container.ariaBusy = false;
    return true;
  }
}
