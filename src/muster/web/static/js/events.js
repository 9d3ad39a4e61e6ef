// The events of a run and its pods, newest first.

import { h } from "./dom.js";
import { since } from "./format.js";
import { live } from "./live.js";
import { notice } from "./notices.js";
import { badge } from "./parts.js";
import { sortableTable } from "./table.js";

const typeOf = (event) => (event.warning ? "Warning" : "Normal");
const COLUMNS = [
  { title: "Age", value: (event) => -event.at, cell: (event) => since(event.at) },
  { title: "Type", value: typeOf, cell: (event) => badge(typeOf(event)) },
  { title: "Reason", value: (event) => event.reason + (event.count > 1 ? ` ×${event.count}` : "") },
  { title: "Object", value: (event) => event.about },
  { title: "Message", kind: "prose", value: (event) => event.message },
];

export function eventsTab({ api, signal, every }) {
  const whenEmpty = () =>
    notice(
      "No events",
      "None was recorded, or they have expired: a cluster keeps them for about an hour.",
    );
  const table = sortableTable("Events", { sortedBy: "Age", whenEmpty });
  return live(h("div.card"), `${api}/events`, (events) => table.show(COLUMNS, events), {
    signal,
    every,
  });
}
