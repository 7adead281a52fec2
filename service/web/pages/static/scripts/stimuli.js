// Applies the search, the filters and the order of the Stimuli tab as they change.

import { FragmentLoader, isTextInput } from "./fragments.js";

const form = document.querySelector("#filters");
const loader = new FragmentLoader(document.querySelector("#listing"));

function applyFilters(timing) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const url = `${location.pathname}?${query}`;
  loader.load(() => {
    history.replaceState(null, "", url);
    return [url];
  }, timing);
}

form.oninput = ({ target }) => applyFilters({ isTyping: isTextInput(target) });
form.onsubmit = (event) => {
  event.preventDefault();
  applyFilters();
};
