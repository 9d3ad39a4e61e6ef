// How a trial is named, coloured and reached from a chart.

import { plain } from "../chart.js";
import { pathOf } from "../parts.js";

export const linkTo = (page, name) =>
  `#/${pathOf({ namespace: page.namespace, kind: "trial", name })}`;

export function opensTrial(page) {
  return ({ points: [{ customdata: name }] }) => name && (location.hash = linkTo(page, name));
}

export function tooltip(search, trial) {
  const pairs = (names, values) =>
    names.map((name, n) => values[n] && `${plain(name)} = ${plain(values[n])}`);
  const lines = [
    `<b>${plain(trial.name)}</b> ${trial.state}`,
    ...pairs([search.objective.name], trial.metrics),
    ...pairs(search.parameters, trial.parameters),
  ];
  return lines.filter(Boolean).join("<br>");
}

/** Trials come best first. */
export const bestOf = (search) => (search.trials[0].score === null ? null : search.trials[0]);

/** One trial that diverged must not flatten all the others. */
export function scaleFor(values) {
  const sorted = Float64Array.from(values).sort();
  return sorted[0] > 0 &&
    sorted.at(-1) > 100 * sorted[0] &&
    sorted.at(-1) > 10 * sorted[sorted.length >> 1]
    ? "log"
    : "linear";
}
