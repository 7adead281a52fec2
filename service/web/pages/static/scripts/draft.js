// What the user has chosen for a new job. It is kept in the history entry, so Back restores it.

import { mergeOptions } from "./options.js";

// Browsers limit the size of a history entry. A larger file has to be chosen again.
const MAX_SAVED_BYTES = 4_000_000;

const createSource = () => ({ name: "", bytes: null, options: {}, optionsBySheet: {} });

export class Draft {
  // A source keeps its own reading options while another is active. Scoring options are shared.
  sources = { file: createSource(), pasted: createSource(), example: createSource() };
  activeKind = null;
  scoringOptions = {};
  #readingOptionNames;

  constructor(readingOptionNames) {
    this.#readingOptionNames = new Set(readingOptionNames);
  }

  get source() {
    return this.sources[this.activeKind];
  }

  get options() {
    return { ...this.source.options, ...this.scoringOptions };
  }

  setContent(kind, name, bytes) {
    Object.assign(this.sources[kind], { name, bytes });
    this.activeKind = kind;
  }

  resetSource(kind) {
    this.sources[kind] = createSource();
  }

  // Returning to a sheet restores the options that it had.
  setOptions(changes) {
    const { source } = this;
    if (changes.sheet) {
      source.optionsBySheet[source.options.sheet ?? ""] = source.options;
      source.options = { ...source.options, ...source.optionsBySheet[changes.sheet] };
    }
    for (const [name, value] of Object.entries(changes)) {
      if (this.#readingOptionNames.has(name)) source.options = mergeOptions(source.options, { [name]: value });
      else this.scoringOptions = mergeOptions(this.scoringOptions, { [name]: value });
    }
  }

  save() {
    const sources = { ...this.sources };
    for (const [kind, source] of Object.entries(sources)) {
      if (source.bytes?.byteLength > MAX_SAVED_BYTES) sources[kind] = { ...source, bytes: null };
    }
    history.replaceState({ ...this, sources }, "");
  }

  // Returns whether this history entry had a draft.
  restore() {
    Object.assign(this, history.state);
    return Boolean(history.state);
  }
}
