// The Revise tab. The new words, by stimulus index, are in local storage, which all tabs share.

import { FragmentLoader, applyFragment } from "./fragments.js";
import { buildFormData, clearFailure, sendRequest, showFailure } from "./http.js";
import { mergeOptions, watchOptions } from "./options.js";

const POLL_DELAY_MS = 200; // a busy server may answer a long poll at once

const root = document.querySelector("#revise");
const { jobId, changesUrl, fileUrl, jobsUrl } = root.dataset;
const storageKey = `stimlab-revision-${jobId}`;
const loader = new FragmentLoader(root.querySelector("#candidates"));
const wordInput = root.querySelector("#word");
let options = JSON.parse(root.dataset.options);
let pendingLoad;
let pendingAction = Promise.resolve();

const readWords = () => JSON.parse(localStorage.getItem(storageKey)) ?? {};
const getStimulusIndex = () => root.querySelector("#item").dataset.stimulus;
const postWords = (url, words) => sendRequest(url, { method: "POST", body: buildFormData({ words: JSON.stringify(words) }) });

// Actions run in order, so that each starts from the words that the previous one stored.
function queueAction(action) {
  pendingAction = pendingAction.then(action).catch((error) => showFailure(error));
}

function markChosenWord() {
  const chosenWord = readWords()[getStimulusIndex()];
  for (const button of root.querySelectorAll("[data-word]")) button.ariaPressed = button.dataset.word === chosenWord;
}

async function loadSuggestions(timing) {
  const requestedOptions = options;
  const buildRequest = () => [location.pathname, { method: "POST", body: buildFormData(requestedOptions) }];
  pendingLoad = loader.load(buildRequest, timing);
  if (!(await pendingLoad)) return;
  markChosenWord();
  const waitUrl = root.querySelector("[data-wait-url]")?.dataset.waitUrl;
  if (!waitUrl) return;
  await sendRequest(waitUrl).catch(() => {}); // the next load reports a lasting failure
  setTimeout(() => options === requestedOptions && loadSuggestions(), POLL_DELAY_MS);
}

// `changes` are stored only if the server can apply them. An empty word undoes a change.
async function changeWords(changes) {
  const response = await postWords(changesUrl, mergeOptions(readWords(), changes));
  localStorage.setItem(storageKey, JSON.stringify(mergeOptions(readWords(), changes)));
  applyFragment(await response.text());
  markChosenWord();
}

function chooseWord(word, onStored) {
  const changes = { [getStimulusIndex()]: word };
  queueAction(async () => {
    await changeWords(changes);
    clearFailure();
    onStored?.();
  });
}

async function downloadFile(fileName) {
  const blob = await (await postWords(fileUrl, readWords())).blob();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: fileName }).click();
}

function runAgain(button) {
  button.disabled = true;
  queueAction(async () => {
    try {
      location.href = (await postWords(jobsUrl, readWords())).headers.get("Location");
    } catch (error) {
      button.disabled = false;
      throw error;
    }
  });
}

watchOptions(root, (changes, timing) => {
  options = mergeOptions(options, changes);
  history.replaceState(null, "", `?${new URLSearchParams(options)}`);
  loadSuggestions(timing);
});
root.addEventListener("click", ({ target }) => {
  const { word, undo, fileName } = target.dataset;
  if (word) chooseWord(word);
  if (undo) queueAction(() => changeWords({ [undo]: "" }));
  if (fileName) queueAction(() => downloadFile(fileName));
  if (target.id === "run-revision") runAgain(target);
});
root.querySelector("#own-word").addEventListener("submit", async (event) => {
  event.preventDefault();
  const word = wordInput.value;
  // The word is for the stimulus that the menus select, which may still be loading.
  await pendingLoad;
  chooseWord(word, () => (wordInput.value = ""));
});
addEventListener("storage", ({ key }) => key === storageKey && queueAction(() => changeWords({})));
addEventListener("pageshow", () => localStorage.getItem(storageKey) && queueAction(() => changeWords({})));
loadSuggestions();
