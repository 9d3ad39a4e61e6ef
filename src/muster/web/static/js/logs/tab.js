// Choosing which logs to read, and what to look for in them.

import { fill, h } from "../dom.js";
import { live } from "../live.js";
import { notice } from "../notices.js";
import { searchField, seriesColour } from "../parts.js";
import { matches } from "./matches.js";
import { logWindow } from "./window.js";

export function logsTab(page) {
  let [all, mostAtOnce, blamed, shownIds] = [[], 1, null, null];
  let [reader, reading, searching] = [];
  const choice = { replica: page.query.get("replica") ?? "", attempt: "" };

  const replicas = h("select", {
    "aria-label": "Replica",
    onchange: () => choose({ replica: replicas.value }),
  });
  const attempts = h("select", {
    "aria-label": "Attempt",
    onchange: () => choose({ attempt: attempts.value }),
  });
  const field = searchField("Search the whole log", {
    maxlength: 500,
    onkeydown: (event) => event.key === "Enter" && search(),
    oninput: () => field.value || search(),
  });
  const follow = h(
    "button",
    { onclick: () => (follow.ariaPressed === "true" ? reader.stopFollowing() : open()) },
    "Follow",
  );
  const wrap = h(
    "button",
    {
      "aria-pressed": true,
      onclick: () => (wrap.ariaPressed = reader.element.classList.toggle("wrapped")),
    },
    "Wrap",
  );
  const note = h("span.muted.grow");
  const toolbar = h("div.row", replicas, attempts, note, field, wrap, follow);
  const element = h("div.card.logs");
  let [results, body] = [h("div"), h("div")];

  const label = (log) => h("span.source", { style: { color: `var(${log.colour})` } }, log.label);

  function swap(old, latest) {
    old.replaceWith(latest);
    return latest;
  }

  /** A part of the page that ends with it, or when the next of its kind begins. */
  function successor(previous) {
    previous?.abort();
    const controller = new AbortController();
    return [controller, { ...page, signal: AbortSignal.any([page.signal, controller.signal]) }];
  }

  function chosen() {
    const latest = new Map(all.map((log) => [log.replica, log.attempt]));
    const isOfAttempt = (log) =>
      log.attempt === (choice.attempt ? +choice.attempt : latest.get(log.replica));
    return all.filter(
      (log) => ["", log.replica, log.label].includes(choice.replica) && isOfAttempt(log),
    );
  }

  function choose(change) {
    Object.assign(choice, change);
    open();
    search();
  }

  function openAt(log, offset) {
    Object.assign(choice, {
      replica: log.label,
      attempt: all.some((each) => each.attempt) ? `${log.attempt}` : "",
    });
    open(offset, [log]);
  }

  function open(at, logs = chosen()) {
    let part;
    [reading, part] = successor(reading);
    [replicas.value, attempts.value, shownIds] = [
      choice.replica,
      choice.attempt,
      `${chosen().map((log) => log.id)}`,
    ];
    const isCut = logs.length > mostAtOnce;
    fill(
      note,
      isCut
        ? `${mostAtOnce} of ${logs.length} logs. A search covers all.`
        : logs.length > 1 && "Each log’s end in turn, then lines as they arrive",
    );
    follow.hidden = wrap.hidden = !logs.length;
    if (!logs.length)
      return (body = swap(
        body,
        h(
          "div.log",
          notice("There is no such log", "It has not started yet, or it went with its pod."),
        ),
      ));
    const onFollow = (isFollowing) => (follow.ariaPressed = isFollowing);
    // The window opens at its foot, which is the place for the replica that failed first.
    const last = logs.filter((log) => log.replica === blamed);
    const others = logs.filter((log) => log.replica !== blamed).slice(0, mostAtOnce - last.length);
    reader = logWindow(part, [...others, ...last], { at, label, onFollow, onEarlier: openAt });
    reader.element.classList.toggle("wrapped", wrap.ariaPressed === "true");
    body = swap(body, reader.element);
  }

  function search() {
    let part;
    [searching, part] = successor(searching);
    results = swap(
      results,
      field.value ? matches(part, chosen(), field.value, { label, onOpen: openAt }) : h("div"),
    );
  }

  function render(listing) {
    [all, mostAtOnce, blamed] = [labelled(listing.logs), listing.mostAtOnce, listing.blamed];
    if (!all.length)
      return h(
        "div.log",
        notice("No logs", "No replica has started yet, or the logs went with their pods."),
      );
    const options = (first, values, text) => [
      h("option", { value: "" }, first),
      [...new Set(values)].map((value) => h("option", { value }, text(value))),
    ];
    fill(
      replicas,
      options(
        "All replicas",
        all.flatMap((log) => [log.replica, log.label]),
        String,
      ),
    ).value = choice.replica;
    fill(
      attempts,
      options(
        "Latest attempt",
        all.map((log) => log.attempt),
        (n) => `Attempt ${n}`,
      ),
    ).value = choice.attempt;
    attempts.hidden = !all.some((log) => log.attempt);
    element.style.setProperty(
      "--source-width",
      `${Math.max(...all.map((log) => log.label.length))}ch`,
    );
    // Somebody who has scrolled back is not carried off to a new attempt.
    if (
      shownIds !== `${chosen().map((log) => log.id)}` &&
      (follow.hidden || follow.ariaPressed !== "false")
    )
      open();
    return [toolbar, results, body];
  }

  return live(element, `${page.api}/logs`, render, page);
}

/** A container is named only where its replica has several. */
function labelled(logs) {
  const replicas = [...new Set(logs.map((log) => log.replica))];
  return logs.map((log) => {
    const hasSeveral = logs.some(
      (other) => other.replica === log.replica && other.container !== log.container,
    );
    return {
      ...log,
      label: hasSeveral ? `${log.replica}/${log.container}` : log.replica,
      colour: seriesColour(replicas.indexOf(log.replica)),
    };
  });
}
