// An entity's stored reports: what each source read, what that says, and what it does to the result.

import { muteButton } from "./actions.js";
import { h } from "./dom.js";
import {
  byName,
  decision,
  hue,
  name,
  percent,
  plural,
  section,
  share,
  sourceLink,
  table,
} from "./parts.js";
import { currentRoute, linkWith } from "./route.js";
import { span } from "./time.js";

const MOST_PARTS = 50;
const MOST_SETS = 3;
const LEFT_OUT = { vacuous: "says nothing" };

export function reports(frame, result, parts, leader, isPast) {
  const showsAll = Boolean(currentRoute().parts);
  const weight = (part) =>
    part.left_out ? -1 : (part.source === result.suspect) + Math.abs(part.effect[leader]);
  // Choose the most influential reports, then sort them by name so that rows do not jump.
  const shown = parts
    .toSorted((a, b) => weight(b) - weight(a))
    .slice(0, showsAll ? Infinity : MOST_PARTS)
    .sort((a, b) => byName(a.source, b.source) || b.time - a.time);
  const columns = [
    ["Source", "name"],
    ["Reading", "name.optional", "As the source sent it"],
    ["Says", "says"],
    ["Age", "number.optional"],
    ["Weight", "number.roomy", "Its reliability, after decay"],
    [["Effect on ", name(leader)], "number.effect", "How far it moves that probability"],
    ["Without it", "apart.name.roomy", "The decision if this source were left out"],
    ["", "action.optional"],
  ];
  const about = { frame: frame.name, entity: result.entity };
  const rows = shown.map((part) => [
    { class: part.left_out ? "faint" : part.source === result.suspect && "suspect" },
    sourceLink(frame.name, part.source),
    reading(part),
    [h("span.compact", reading(part)), masses(frame, part.mass, showsAll)],
    span(part.age_seconds),
    ...(part.left_out
      ? ["", LEFT_OUT[part.left_out] ?? part.left_out.replaceAll("_", " "), ""]
      : [
          share(part.reliability),
          effect(part.effect[leader], part.approximate),
          decision(frame, part.decision_without),
        ]),
    !isPast && part.left_out !== "muted" && muteButton({ ...about, source: part.source }),
  ]);
  const others = parts.length - shown.length;
  const href = linkWith({ parts: "all" });
  return section(
    "Sources",
    `${plural(result.sources, "source")} fused`,
    h("div.reports", table(columns, rows)),
    others > 0 && h("a.more", { href }, `Show ${others} more that have less effect`),
  );
}

/** A raw reading: a number, a state or a label. A label's confidence is its mass. */
function reading({ value }) {
  if (value == null) return null;
  const text = typeof value === "number" ? Number(value.toPrecision(10)) : (value.label ?? value);
  return h("span.reading", name(String(text)));
}

function masses(frame, mass, showsAll) {
  const sets = Object.entries(mass)
    .filter(([set, value]) => set !== "*" && (showsAll || value >= 0.005))
    .sort((a, b) => b[1] - a[1]);
  const shown = sets
    .slice(0, showsAll ? Infinity : MOST_SETS)
    .map(([set, value]) =>
      h(
        "span.mass",
        { style: hue(frame, set) },
        name(set.replaceAll("|", " or ")),
        " ",
        h("b", share(value)),
      ),
    );
  const more = { href: linkWith({ parts: "all" }), title: "Show all" };
  return [shown, sets.length > shown.length && h("a", more, `+${sets.length - shown.length}`)];
}

function effect(change, approximate) {
  const side = change < 0 ? "against" : "for";
  const bar = h(`i.${side}`, { style: `width: ${percent(Math.abs(change) / 2)}` });
  return h(
    "span.meter",
    h("span.track.split", bar),
    (approximate ? "≈" : "") + (change < 0 ? "−" : "+") + share(Math.abs(change)),
  );
}
