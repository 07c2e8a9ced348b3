// One entity: its result, each source's part in it, and its history.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { history } from "./history.js";
import { decision, empty, hue, name, percent, pill, plural, share, span, table } from "./parts.js";
import { link, linkWith } from "./route.js";

const MOST_HYPOTHESES = 8;
const MOST_PARTS = 50;
const MOST_SETS = 3;
const LEFT_OUT = {
  expired: "expired",
  withdrawn: "withdrawn",
  vacuous: "says nothing, or reliability 0",
  stuck: "reading is stuck",
};

export function showPlaceholder(entity) {
  render(
    byId("entity"),
    entity
      ? [heading(entity), empty("Loading", "The first entity may take a while: the kernels load.")]
      : empty("Choose an entity", "See what is believed of it, and which source says what."),
  );
}

export async function showEntity({ frame, now }, entity, results, signal) {
  let explanation;
  try {
    explanation = await get("entities/-/explain", { frame: frame.name, entity }, signal);
  } catch (error) {
    if (!["not_found", "bad_entity"].includes(error.reason)) throw error;
    const gone = empty("Nothing is stored for it", "It has had no report, or all have expired.");
    render(byId("entity"), heading(entity), gone, history(frame, frame.hypotheses, results, now()));
    return;
  }
  const { result, parts } = explanation;
  const ranked = frame.hypotheses.toSorted((a, b) => result.probability[b] - result.probability[a]);
  const leading = frame.hypotheses.filter((at) => ranked.indexOf(at) < MOST_HYPOTHESES);
  render(
    byId("entity"),
    heading(entity, pill(result.status)),
    facts(frame, result),
    intervals(frame, result, leading),
    sources(frame, result, parts, result.decision ?? ranked[0]),
    history(frame, leading, results, now()),
  );
}

function heading(entity, status) {
  const close = { href: linkWith({ entity: null }), title: "Close (Esc)", "aria-label": "Close" };
  return h("div.title", h("h1", name(entity)), status, h("a.close", close, "×"));
}

function sourceLink(frame, source) {
  const href = link({ view: "sources", frame: frame.name, source });
  return h("a", { href, title: source }, name(source));
}

function facts(frame, result) {
  const fact = (term, value, title) => h("div", { title }, h("dt", term), h("dd", value));
  return h(
    "dl.facts",
    fact("Decision", decision(frame, result.decision)),
    fact(
      "Suspect",
      result.suspect === null ? h("span.faint", "none") : sourceLink(frame, result.suspect),
      "The source that most opposes the result",
    ),
    fact(
      "Disagreement",
      share(result.disagreement),
      "The share of the evidence against the winner",
    ),
    fact("Conflict K", share(result.conflict), "The mass on the empty set, before normalising"),
    fact("Rule", result.rule + (result.approximate ? " (approximate)" : "")),
  );
}

function intervals(frame, result, leading) {
  const rows = leading.map((hypothesis) => {
    const [belief, plausibility, probability] = ["belief", "plausibility", "probability"].map(
      (field) => result[field][hypothesis] ?? 0,
    );
    const label = `belief ${share(belief)}, plausibility ${share(plausibility)}`;
    return h(
      `div.interval.${hue(frame, hypothesis)}.${hypothesis === result.decision ? "won" : ""}`,
      name(hypothesis),
      h(
        "span.track",
        { role: "img", "aria-label": label },
        h("i.plausible", { style: `width: ${percent(plausibility)}` }),
        h("i.believed", { style: `width: ${percent(belief)}` }),
        h("i.probable", { style: `left: ${percent(probability)}` }),
      ),
      h("span.faint", `${share(belief)}–${share(plausibility)}`),
      h("b", share(probability)),
    );
  });
  const legend = h(
    "span.legend",
    [
      ["believed", "belief"],
      ["plausible", "plausibility"],
      ["probable", "probability"],
    ].map(([kind, text]) => h("span", h(`i.${kind}`), text)),
  );
  const others = frame.hypotheses.length - leading.length;
  return h(
    "section",
    h("div.subtitle", h("h2", "Hypotheses"), legend),
    rows,
    others > 0 && h("p.faint", `and ${others} that are less probable`),
  );
}

function sources(frame, result, parts, leader) {
  const weight = (part) =>
    part.left_out ? -1 : (part.source === result.suspect) + Math.abs(part.effect[leader]);
  // Choose the most influential reports, then sort them by name so that rows do not jump.
  const chosen = new Set(parts.toSorted((a, b) => weight(b) - weight(a)).slice(0, MOST_PARTS));
  const shown = [...chosen].sort((a, b) => a.source.localeCompare(b.source) || b.time - a.time);
  const columns = [
    ["Source", "clipped"],
    ["Says", "says"],
    ["Age", "number.optional"],
    ["Weight", "number.roomy", "Its reliability, after decay"],
    [["Effect on ", name(leader)], "number.clipped", "How far it moves that probability"],
    ["Without it", "apart.clipped.roomy", "The decision if this source were left out"],
  ];
  const rows = shown.map((part) => [
    { class: part.left_out ? "faint" : part.source === result.suspect && "suspect" },
    sourceLink(frame, part.source),
    masses(frame, part.mass),
    span(part.age_seconds),
    ...(part.left_out
      ? ["", LEFT_OUT[part.left_out] ?? part.left_out.replaceAll("_", " "), ""]
      : [
          share(part.reliability),
          effect(part.effect[leader], part.approximate),
          decision(frame, part.decision_without),
        ]),
  ]);
  const note =
    `${plural(result.sources, "source")} fused` +
    (parts.length > shown.length
      ? `; the ${shown.length} most influential reports of ${parts.length}`
      : "");
  return h(
    "section",
    h("div.subtitle", h("h2", "Sources"), h("span.faint", note)),
    table(columns, rows),
  );
}

function masses(frame, mass) {
  const sets = Object.entries(mass)
    .filter(([set]) => set !== "*")
    .sort((a, b) => b[1] - a[1]);
  const shown = sets
    .slice(0, MOST_SETS)
    .map(([set, value]) =>
      h(
        `span.mass.${hue(frame, set)}`,
        name(set.replaceAll("|", " or ")),
        " ",
        h("b", share(value)),
      ),
    );
  return [shown, sets.length > MOST_SETS && h("span.faint", `+${sets.length - MOST_SETS}`)];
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
