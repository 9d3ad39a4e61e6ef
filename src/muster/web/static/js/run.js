// One run: its heading, and the tab that the address names.

import { h } from "./dom.js";
import { eventsTab } from "./events.js";
import { findings } from "./findings.js";
import { since, took, whole } from "./format.js";
import { curves } from "./job/curves.js";
import { timeline } from "./job/timeline.js";
import { live, refresh } from "./live.js";
import { logsTab } from "./logs/tab.js";
import { manifestTab } from "./manifest.js";
import { notice } from "./notices.js";
import { badge, chips, pathOf } from "./parts.js";
import { trialsOf } from "./runs.js";
import { searchOverview } from "./search/overview.js";

const jobOverview = (page) => [findings(page), timeline(page), curves(page)];
const JOB_TABS = { Overview: jobOverview, Logs: logsTab, Events: eventsTab, Manifest: manifestTab };
const SEARCH_TABS = {
  // The trials are asked for first: the server can look for findings while they are being drawn.
  Overview: (page) => [searchOverview(page), findings(page)].reverse(),
  Events: eventsTab,
  Manifest: manifestTab,
};

export function runView(address, tabName, { query, signal, replace }) {
  let run = null;
  // What every part of the page is given. A run that is over seldom changes.
  const page = {
    ...address,
    query,
    signal,
    api: `runs/${pathOf(address)}`,
    link: `#/${pathOf(address)}`,
    every: () => (run?.ended && Date.now() / 1000 - run.ended > 15 ? 20 : 2),
  };

  function render(latest) {
    if (run && (run.state !== latest.state || run.uid !== latest.uid)) refresh();
    run = latest;
    return heading(run);
  }

  function onGone(refusal, wasSeen) {
    const back = h("a", { href: "#/" }, "See all runs");
    replace(
      wasSeen
        ? notice(`${address.name} has been deleted`, "Its logs and events went with it.", back)
        : notice("There is no such run", refusal.message, back),
    );
  }

  const tabs = address.kind === "experiment" ? SEARCH_TABS : JOB_TABS;
  const current = Object.keys(tabs).find((name) => name.toLowerCase() === tabName) ?? "Overview";
  const tab = (name) =>
    h(
      "a",
      {
        href: `${page.link}/${name.toLowerCase()}`,
        "aria-current": name === current ? "page" : null,
      },
      name,
    );
  const top = live(h("div"), page.api, render, { signal, onGone, placeholder: heading(address) });
  return h(
    "div.stack",
    top,
    h("nav.tabs", { "aria-label": "Views of this run" }, Object.keys(tabs).map(tab)),
    tabs[current](page),
  );
}

/** Of a run, or of as much of one as its address tells. */
function heading(run) {
  const parent =
    run.experiment &&
    h(
      "a",
      { href: `#/${pathOf({ ...run, kind: "experiment", name: run.experiment })}` },
      run.experiment,
    );
  const facts = {
    Kind: run.state && run.kind,
    Namespace: run.state && run.namespace,
    Replicas: run.replicas && whole(run.replicas),
    GPUs: run.gpus,
    Restarts: run.restarts,
    Search: run.trials != null && trialsOf(run),
    Created: run.created && [since(run.created), " ago"],
    [run.ended ? "Took" : "Elapsed"]: took(run),
  };
  const title = h(
    "div",
    h("p.crumbs", h("a", { href: "#/" }, "Runs"), " / ", parent && [parent, " /"]),
    h("div.row", h("h1", run.name), run.state && badge(run.state)),
  );
  const list = Object.entries(facts).map(([name, value]) =>
    value ? h("div", h("dt", name), h("dd", value)) : null,
  );
  return h(
    "div.stack",
    h("div.heading", title, h("dl.facts", list)),
    run.parameters && chips(run.parameters),
    run.state === "EarlyStopped" && h("p.muted", `Stopped early: ${run.cause}`),
  );
}
