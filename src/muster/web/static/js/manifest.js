// The stored object, as YAML.

import { h } from "./dom.js";
import { live } from "./live.js";
import { card } from "./parts.js";

export function manifestTab({ api, signal, every }) {
  let text = "";
  const copy = h(
    "button.small",
    {
      onclick: () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied")),
    },
    "Copy",
  );

  function render(latest) {
    [text, copy.textContent] = [latest, "Copy"];
    return h("pre.manifest", text.split(/(?<=\n)/).map(withKeyMarked));
  }

  return card(
    "Manifest and status",
    copy,
    live(h("div"), `${api}/manifest`, render, { signal, every }),
  );
}

function withKeyMarked(line) {
  const [, indent, key, rest] = line.match(/^([ -]*)(\w[\w./-]*)(:\s.*)$/s) ?? [];
  return key ? [indent, h("span.key", key), rest] : line;
}
