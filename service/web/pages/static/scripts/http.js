// Requests to the server, and the display of their failures.

const UNREACHABLE_MESSAGE = "The server cannot be reached. Nothing that you chose is lost.";
const SIGNED_OUT_MESSAGE = "You are signed out. Sign in again in another tab, and then reload this one.";

// Returns a successful response. Otherwise throws an Error with the problem's detail and status.
export async function sendRequest(url, options = {}) {
  const headers = { "X-CSRF-Token": document.querySelector("[name=csrf-token]").content, "X-Fragment": "1" };
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new Error(UNREACHABLE_MESSAGE);
  });
  if (response.ok) return response;
  // A proxy's error page is not JSON.
  const problem = await response.json().catch(() => ({ detail: `The server answered with status ${response.status}.` }));
  const message = response.status === 401 ? SIGNED_OUT_MESSAGE : problem.detail;
  throw Object.assign(new Error(message), { status: response.status });
}

export function buildFormData(values) {
  const body = new FormData();
  for (const [name, value] of Object.entries(values)) body.set(name, value);
  return body;
}

// `action` is an optional { label, callback } for a button beside the message.
export function showFailure(error, action) {
  const banner = document.querySelector("#failure");
  const button = banner.querySelector("button");
  banner.querySelector("span").textContent = error.message;
  button.textContent = action?.label ?? "Close";
  button.onclick = () => {
    clearFailure();
    action?.callback();
  };
  banner.hidden = false;
}

export function clearFailure() {
  document.querySelector("#failure").hidden = true;
}
