// The form of a new job: choosing a source, checking it at each change, and submitting it.

import { Draft } from "./draft.js";
import { FragmentLoader } from "./fragments.js";
import { buildFormData, clearFailure, sendRequest, showFailure } from "./http.js";
import { watchOptions } from "./options.js";

const form = document.querySelector("#new-job");
const fileInput = form.querySelector("#file");
const pasteArea = form.querySelector("#pasted");
const submitButton = form.querySelector("#submit");
const { checkUrl, maxFileBytes, sizeMessage, pastedName, previousJob } = form.dataset;
const draft = new Draft(JSON.parse(form.dataset.readingOptions));
const loader = new FragmentLoader(form.querySelector("#check"));
let diskFile = null; // the File from which the "file" source was copied
let hasSheetChanged = false;

function createFileError(message) {
  return Object.assign(new Error(message), { action: { label: "Choose the file", callback: () => fileInput.click() } });
}

// Reading a File fails after it has changed on disk. Its outdated copy must not be scored.
async function verifySource() {
  const { name, bytes } = draft.source;
  if (!bytes) throw createFileError(`Choose ${name} again. Your options are kept.`);
  if (draft.activeKind !== "file") return;
  await diskFile?.slice(0, 1).arrayBuffer().catch(() => {
    throw createFileError(`${name} has changed or moved since you chose it. Choose it again. Your options are kept.`);
  });
}

async function buildRequestOptions(extraValues) {
  draft.save();
  await verifySource();
  const file = new File([draft.source.bytes], draft.source.name);
  return { method: "POST", body: buildFormData({ ...draft.options, ...extraValues, file }) };
}

function showSources() {
  const { file, pasted } = draft.sources;
  const fileName = form.querySelector("#file-name");
  fileName.textContent = file.name || fileName.dataset.placeholder;
  form.querySelector("#drop-hint").hidden = Boolean(file.bytes);
  form.querySelector("#replace-hint").hidden = !diskFile;
  form.querySelector("#copy-hint").hidden = !file.bytes || Boolean(diskFile);
  form.querySelector("[data-use-source=file]").hidden = !file.name || draft.activeKind === "file";
  form.querySelector("[data-use-source=pasted]").hidden = !pasted.name || draft.activeKind === "pasted";
  form.querySelector("#setup").hidden = !draft.activeKind;
  form.dataset.activeSource = draft.activeKind;
}

async function checkSource(timing) {
  showSources();
  if (!draft.activeKind) {
    loader.cancel();
    draft.save();
    return;
  }
  const extraValues = hasSheetChanged ? { drop_missing_columns: "true" } : {};
  if (!(await loader.load(async () => [checkUrl, await buildRequestOptions(extraValues)], timing))) return;
  const { droppedOptions, needsOptions } = form.querySelector("#outcome").dataset;
  draft.setOptions(JSON.parse(droppedOptions));
  hasSheetChanged = false;
  if (needsOptions) form.querySelector("#column-options").open = true;
}

// On a phone, the result of choosing a file is otherwise below the screen.
function revealCheck() {
  const section = form.querySelector("#setup");
  if (section.getBoundingClientRect().top > 0.7 * innerHeight) section.scrollIntoView();
}

async function selectFile(file) {
  if (!file) return;
  fileInput.value = ""; // so that choosing the same file again fires a change event
  if (file.size > maxFileBytes) {
    showFailure(new Error(sizeMessage));
    return;
  }
  try {
    draft.setContent("file", file.name, await file.arrayBuffer());
  } catch {
    showFailure(new Error(`${file.name} cannot be read. Choose a file, not a directory.`));
    return;
  }
  diskFile = file;
  await checkSource();
  revealCheck();
}

function selectPastedText() {
  if (pasteArea.value.trim()) {
    draft.setContent("pasted", pastedName, new TextEncoder().encode(pasteArea.value).buffer);
  } else {
    Object.assign(draft.sources.pasted, { name: "", bytes: null });
    draft.activeKind = ["file", "example"].find((kind) => draft.sources[kind].name) ?? null;
  }
  checkSource({ isTyping: true });
}

const downloadBytes = async (url) => (await sendRequest(url)).arrayBuffer();

async function selectExample(url) {
  const bytes = await downloadBytes(url);
  draft.resetSource("example");
  draft.setContent("example", url.split("/").pop(), bytes);
  await checkSource();
  revealCheck();
}

async function submitJob() {
  if (!form.querySelector("[name=ensemble]:checked")) {
    form.querySelector("#option-ensemble").scrollIntoView({ block: "center" });
    showFailure(new Error("Choose at least one ensemble."));
    return;
  }
  submitButton.disabled = true;
  clearFailure();
  try {
    const response = await sendRequest(form.action, await buildRequestOptions({ previous_job: previousJob ?? "" }));
    location.href = response.headers.get("Location");
  } catch (error) {
    if (error.status === 422) {
      await checkSource(); // which shows the error with its remedies
      form.querySelector("#outcome").scrollIntoView({ block: "center" });
    }
    if (error.status !== 422 || !form.querySelector("#outcome .error")) showFailure(error, error.action);
    submitButton.disabled = false;
  }
}

async function loadPreviousJob() {
  const { previousName, previousUrl, previousOptions } = form.dataset;
  const bytes = previousUrl ? await downloadBytes(previousUrl) : null;
  draft.setContent(previousName === pastedName ? "pasted" : "file", previousName, bytes);
  draft.setOptions(JSON.parse(previousOptions));
}

async function restoreForm() {
  if (!draft.restore() && previousJob) await loadPreviousJob();
  const pastedBytes = draft.sources.pasted.bytes;
  if (pastedBytes) pasteArea.value = new TextDecoder().decode(pastedBytes);
  checkSource();
}

watchOptions(form, (changes, timing) => {
  // The user is about to check another ensemble. Applying this would check the default again.
  if (!form.querySelector("[name=ensemble]:checked") && changes.ensemble === "") return loader.cancel();
  hasSheetChanged ||= Boolean(changes.sheet);
  draft.setOptions(changes);
  checkSource(timing);
});
fileInput.onchange = () => selectFile(fileInput.files[0]);
pasteArea.oninput = selectPastedText;
for (const button of form.querySelectorAll("[data-example-url]")) {
  button.onclick = () => selectExample(button.dataset.exampleUrl).catch(showFailure);
}
for (const button of form.querySelectorAll("[data-use-source]")) {
  button.onclick = () => {
    draft.activeKind = button.dataset.useSource;
    checkSource();
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  selectFile(event.dataTransfer.files[0]);
};
form.onsubmit = (event) => {
  event.preventDefault();
  submitJob();
};
// The user returns from the program in which they may have saved the file.
window.onfocus = () => diskFile && verifySource().catch((error) => showFailure(error, error.action));
window.onhashchange = () => draft.save(); // a link within the page adds a history entry
window.onpageshow = () => (submitButton.disabled = false);
restoreForm().catch(showFailure);
