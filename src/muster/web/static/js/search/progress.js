// Each trial's score at the time it ended, under the best so far.

import { axis } from "../chart.js";
import { colour } from "../theme.js";
import { scaleFor, tooltip } from "./describe.js";

const UNITS = [
  ["days", 86400],
  ["hours", 3600],
  ["minutes", 60],
  ["seconds", 1],
];
export const PROGRESS_KEY = [
  ["Trial", "--faint"],
  ["Stopped early", "--warn", "EarlyStopped"],
  ["Best so far", "--accent"],
];

export function progressFigure(search, chosen) {
  const scored = search.trials
    .filter((trial) => trial.score !== null && trial.ended)
    .sort((a, b) => a.ended - b.ended || a.number - b.number);
  const start = search.trials.reduce(
    (first, trial) => Math.min(first, trial.started ?? trial.ended ?? first),
    Infinity,
  );
  const [unit, size] =
    UNITS.find(([, seconds]) => scored.at(-1)?.ended - start >= 3 * seconds) ?? UNITS.at(-1);
  const when = (trial) => (trial.ended - start) / size;
  const sign = search.objective.maximize ? 1 : -1;
  const records = [];
  for (const trial of scored)
    if (!records.length || sign * trial.score > sign * records.at(-1).score) records.push(trial);

  const dots = (trials, marker) => ({
    mode: "markers",
    x: trials.map(when),
    y: trials.map((trial) => trial.score),
    text: trials.map((trial) => tooltip(search, trial)),
    customdata: trials.map((trial) => trial.name),
    hoverinfo: "text",
    marker: { size: scored.length > 300 ? 4 : 7, ...marker },
  });
  const inState = (state) => scored.filter((trial) => trial.state === state && chosen.has(trial));
  const steps = records.length
    ? [...records, { ...records.at(-1), ended: scored.at(-1).ended }]
    : [];
  const goal = {
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: search.goal,
    y1: search.goal,
    line: { width: 1, dash: "dot", color: colour("--good") },
    label: { text: "goal", textposition: "start" },
  };
  return {
    data: [
      dots(inState("Succeeded"), { color: colour("--faint") }),
      dots(inState("EarlyStopped"), { color: colour("--warn", 0.75), symbol: "x" }),
      {
        mode: "lines",
        x: steps.map(when),
        y: steps.map((trial) => trial.score),
        hoverinfo: "skip",
        line: { shape: "hv", width: 2, color: colour("--accent") },
      },
      dots(records, { size: 7, color: colour("--accent") }),
    ],
    layout: {
      xaxis: axis(`${unit} since the first trial began`, { showgrid: false, rangemode: "tozero" }),
      yaxis: axis(search.objective.name, { type: scaleFor(scored.map((trial) => trial.score)) }),
      shapes: search.goal === null ? [] : [goal],
    },
  };
}
