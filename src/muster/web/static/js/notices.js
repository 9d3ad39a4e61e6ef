// What is shown in place of content: nothing yet, nothing at all, or why not.

import { fill, h } from "./dom.js";

const TITLES = {
  0: "The dashboard’s server is not answering",
  403: "You may not read this",
  404: "This is not there",
  503: "The runs cannot be reached",
};

const refusals = new Map();
const titleOf = (refusal) => TITLES[refusal.status] ?? "This cannot be shown";

export const notice = (title, text, ...more) =>
  h("div.notice", h("h2", title), text && h("p", text), more);
export const loading = () => h("div.notice.loading", { role: "status", "aria-label": "Loading" });
export const trouble = (refusal) =>
  notice(titleOf(refusal), refusal.message, h("p", "This page keeps trying."));

/** Say above the page that it is out of date, for as long as any part of it is. */
export function banner(asker, refusal) {
  if (refusal) refusals.set(asker, refusal);
  else if (!refusals.delete(asker)) return;
  const [first] = refusals.values();
  const element = document.getElementById("banner");
  const parts = first ? [`${titleOf(first)}, so this page is out of date. `, first.message] : [];
  if (element.textContent !== parts.join(""))
    fill(element, first && [h("strong", parts[0]), parts[1]]);
}
