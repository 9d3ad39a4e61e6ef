// A moving window on one log, or on the ends of several. It never holds more than a few pages.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { repeat } from "../live.js";
import { loading, notice, trouble } from "../notices.js";
import { coloured } from "./colours.js";

const MOST_ROWS = 2500;
const NEAR_PIXELS = 400;
const TOO_FAR_BEHIND_BYTES = 512 * 1024;

/** Opens at the end and follows, or else opens at the offset `at` of its one log. */
export function logWindow({ api, signal, every }, logs, { at, label, onFollow, onEarlier }) {
  const [rows, unfinished] = [h("div"), h("div")];
  const element = h(
    "div.log",
    { role: "log", "aria-live": "off", "aria-label": "Log", tabindex: 0, onscroll },
    loading(),
  );
  const isMerged = logs.length > 1;
  let ends = null;
  let [isFollowing, isAtEnd, lastTop] = [at === undefined, false, 0];
  let turn = Promise.resolve();

  /** One change at a time, since each depends on where the last left off. */
  const inTurn = (change) => (turn = turn.then(change, change));
  const below = () => element.scrollHeight - element.scrollTop - element.clientHeight;

  function scrollTo(top) {
    element.scrollTop = top;
    lastTop = element.scrollTop;
  }

  function pages(places) {
    const query = new URLSearchParams(
      logs.flatMap((log, n) => [
        ["log", log.id],
        ["at", places[n]],
      ]),
    );
    return get(`${api}/logs/pages?${query}`, signal);
  }

  function row(log, [offset, text]) {
    return Object.assign(
      h(offset === at ? "div.text.found" : "div.text", isMerged && label(log), coloured(text)),
      { offset },
    );
  }

  function append(latest, lead = () => null) {
    rows.append(
      ...latest.flatMap((page, n) =>
        [lead(page, logs[n]) || [], page.lines.map((line) => row(logs[n], line))].flat(),
      ),
    );
    fill(
      unfinished,
      latest.map((page, n) => page.unfinished && row(logs[n], [null, page.unfinished])),
    );
    ends = latest.map((page) => page.end);
    isAtEnd = latest.every((page) => page.end >= page.size);
    const isEmpty = !rows.firstChild && !unfinished.firstChild;
    if (isEmpty)
      fill(
        element,
        latest.some((page) => page.behind) ? loading() : notice("Nothing has been written yet"),
      );
    else if (!rows.isConnected) fill(element, rows, unfinished);
    const [top, height] = [element.scrollTop, element.scrollHeight];
    while (rows.childElementCount > MOST_ROWS) rows.firstChild.remove();
    scrollTo(isFollowing ? element.scrollHeight : top - (height - element.scrollHeight));
  }

  async function openEnd() {
    const latest = await pages(logs.map(() => "end"));
    const earlier = (page, log) =>
      isMerged &&
      page.start > 0 &&
      h(
        "div.gap",
        h(
          "button.small",
          { onclick: () => onEarlier(log, page.start) },
          `Earlier lines of ${log.label}`,
        ),
      );
    fill(rows);
    append(latest, earlier);
  }

  async function openAt() {
    const [[before], after] = await Promise.all([pages([`before:${at}`]), pages([`after:${at}`])]);
    fill(
      rows,
      before.lines.map((line) => row(logs[0], line)),
    );
    append(after);
    const found = rows.querySelector(".found");
    if (found)
      scrollTo(
        element.scrollTop +
          found.getBoundingClientRect().top -
          element.getBoundingClientRect().top -
          element.clientHeight / 3,
      );
  }

  async function readOn() {
    if (!ends) return isFollowing ? openEnd() : openAt();
    if (!isFollowing && below() > NEAR_PIXELS) return false;
    const latest = await pages(ends.map((end) => `after:${end}`));
    if (isFollowing && latest.some((page) => page.size - page.end > TOO_FAR_BEHIND_BYTES))
      return openEnd();
    append(latest);
    return !isAtEnd || latest.some((page) => page.behind);
  }

  async function readBack() {
    const start = rows.firstChild?.offset;
    if (isMerged || !start || element.scrollTop > NEAR_PIXELS) return;
    const [page] = await pages([`before:${start}`]);
    const height = element.scrollHeight;
    rows.prepend(...page.lines.map((line) => row(logs[0], line)));
    scrollTo(element.scrollTop + element.scrollHeight - height);
    while (rows.childElementCount > MOST_ROWS) {
      [ends, isAtEnd] = [[rows.lastChild.offset], false];
      rows.lastChild.remove();
      fill(unfinished);
    }
  }

  function onscroll() {
    const movement = element.scrollTop - lastTop;
    lastTop = element.scrollTop;
    if (movement < 0 && below() > 2) follow(false);
    else if (movement > 0 && below() <= 2 && isAtEnd) follow(true);
    if (movement < 0)
      inTurn(readBack).catch(() => {}); // the next `readOn` tells of any trouble
    else if (movement > 0 && !isAtEnd) inTurn(readOn).catch(() => {});
  }

  function follow(wanted) {
    isFollowing = wanted;
    onFollow(wanted);
    if (wanted) scrollTo(element.scrollHeight);
  }

  const resizes = new ResizeObserver(() => isFollowing && scrollTo(element.scrollHeight));
  resizes.observe(element);
  signal.addEventListener("abort", () => resizes.disconnect());
  const onRefusal = (refusal) => (ends ? refusal.status === 404 : fill(element, trouble(refusal)));
  repeat(() => inTurn(readOn), { signal, every: () => every() / 2, onRefusal });
  onFollow(isFollowing);
  return { element, stopFollowing: () => follow(false) };
}
