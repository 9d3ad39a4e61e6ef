// Charts by plotly.js. The server sends only its core, which draws lines and markers.

import { fill, h } from "./dom.js";
import { notice } from "./notices.js";
import { colour } from "./theme.js";

const CONFIG = {
  displayModeBar: false,
  showTips: false,
  typesetMath: false,
  showAxisRangeEntryBoxes: false,
};
let library;

/** It is large, so it is run only for a view that has a chart. */
export function plotly() {
  library ??= new Promise((resolve) => {
    const onerror = () => {
      library = null;
      resolve(null);
    };
    document.head.append(
      h("script", { src: "plotly.js", onload: () => resolve(window.Plotly), onerror }),
    );
  });
  return library;
}

/** Plotly reads HTML in every label, so whatever a user wrote goes through this. */
export const plain = (text) =>
  String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function axis(title, settings = {}) {
  return {
    title: { text: plain(title), standoff: 6 },
    gridcolor: colour("--line", 0.7),
    zeroline: false,
    ticklabelstandoff: 5,
    exponentformat: "e",
    minexponent: 6,
    ...settings,
  };
}

/** `show` takes a function that gives `data` and `layout`, and calls it again for a new theme. */
export function chart(label, signal, listeners = {}) {
  const element = h("div.chart", { role: "img", "aria-label": label });
  let figure, drawnWidth;

  async function draw() {
    const Plotly = await plotly();
    await new Promise((resolve) => setTimeout(resolve)); // one chart at a time, between paints
    if (signal.aborted || !element.clientWidth) return;
    if (!Plotly) return fill(element, notice("The chart could not be loaded"));
    const isNew = !element.on;
    const { data, layout } = figure();
    drawnWidth = element.clientWidth;
    await Plotly.react(element, data, { ...frame(element), ...layout }, CONFIG);
    if (isNew)
      for (const [name, listener] of Object.entries(listeners))
        element.on(`plotly_${name}`, listener);
  }

  const resizes = new ResizeObserver(() => drawnWidth !== element.clientWidth && figure && draw());
  resizes.observe(element);
  addEventListener("theme", () => figure && draw(), { signal });
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    window.Plotly?.purge(element);
  });

  function show(latest) {
    figure = latest;
    if (element.clientWidth) draw(); // or else the observer does, once it has a place
  }
  return { element, show };
}

function frame(element) {
  const family = getComputedStyle(element).fontFamily;
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 58, r: 12, t: 8, b: 42 }, // fixed, since fitting them draws the chart twice
    font: { family, size: 11, color: colour("--muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: {
      bgcolor: colour("--card"),
      bordercolor: colour("--faint"),
      align: "left",
      namelength: -1,
      font: { family, size: 12, color: colour("--text") },
    },
    hovermode: "closest",
    showlegend: false,
    uirevision: "kept", // a zoom outlasts new data
  };
}

/** Many lines as one trace, which draws far sooner than a trace for each. */
export function bundle(lines, style) {
  const joined = (pick) => lines.flatMap((line) => [...pick(line), null]);
  return {
    mode: "lines",
    x: joined((line) => line.x),
    y: joined((line) => line.y),
    text: joined((line) => line.x.map(() => line.text)),
    customdata: joined((line) => line.x.map(() => line.name)),
    hoverinfo: "text",
    ...style,
  };
}
