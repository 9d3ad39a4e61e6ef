// Asking the server, with the token that the link brought.

// Storage belongs to one port, so two dashboards keep their tokens apart, as cookies would not.
const TOKEN = "muster-token";

export class Refusal extends Error {
  /** A status of 0 means that nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Take the token out of the address bar and the history. */
export function keepToken() {
  const token = location.hash.match(/^#token=([\w-]*)/)?.[1];
  if (token === undefined) return;
  localStorage.setItem(TOKEN, token);
  history.replaceState(null, "", "#/");
}

export function onNewToken(listener) {
  addEventListener("storage", (event) => event.key === TOKEN && listener());
}

export async function getText(path, signal) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` };
  let response, text;
  try {
    response = await fetch(`api/${path}`, { headers, signal });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Refusal(0, "Run “muster ui” again, or check your tunnel.");
  }
  if (response.status === 401) dispatchEvent(new Event("locked-out"));
  if (!response.ok) throw new Refusal(response.status, text);
  return text;
}

export const get = async (path, signal) => JSON.parse(await getText(path, signal));
