// Which parameters explain the order in which the trials came.

import { h } from "../dom.js";
import { percent } from "../format.js";
import { live } from "../live.js";
import { notice } from "../notices.js";
import { card } from "../parts.js";

export function importance({ api, signal, every }) {
  const body = live(h("div"), `${api}/importance`, render, { signal, every: () => 5 * every() });
  return card("Parameter importance", h("span.muted", "Each taken alone"), body);
}

function render({ shares, trials, fewest }) {
  if (trials < fewest)
    return notice(
      "Too few trials to tell",
      `It takes ${fewest} with a score, and this search has ${trials}.`,
    );
  if (!shares.length)
    return notice("No parameter stands out", "The best trials are no different from the rest.");
  const row = ([name, share]) => [
    h("span", name),
    h("div.bar", h("i", { style: { width: percent(share) } })),
    h("span.number.muted", percent(share)),
  ];
  return h("div.shares", shares.map(row));
}
