// Small pieces that several panels show.

import { h } from "./dom.js";
import { link, linkToDetail, linkWith } from "./route.js";

export const STATUSES = ["conflict", "contested", "ok", "unknown"];
const CHOSEN_HUES = 8;
const GOLDEN_ANGLE = 137.508;

export const count = (number) => Math.round(number).toLocaleString("en-US");
export const share = (number) => number.toFixed(2);
export const percent = (number) => `${(100 * number).toFixed(2)}%`;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const total = (counts) => sum(Object.values(counts));
export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** A user's name for something. `bdi` keeps its direction from spreading to what is around it. */
export const name = (text) => h("bdi", text);

/** A message of the server, with its `commands` as code. What it quotes of a user stays as it is. */
export const prose = (text) =>
  text
    .split(/("(?:[^"\\]|\\.)*"|`[^`]+`)/)
    .map((part, index) => (index % 2 && part[0] === "`" ? h("code", part.slice(1, -1)) : part));

export const pill = (tone, text = tone) => h(`span.pill.${tone}`, text);
export const healthTone = (state) => ({ ok: "ok", muted: "unknown" })[state] ?? "conflict";
export const healthPill = (state) => pill(healthTone(state), state.replaceAll("_", " "));

export const entityLink = (frame, entity) =>
  h("a", { href: link({ frame, entity }) }, name(entity));
export const sourceLink = (frame, source) =>
  h("a", { href: link({ view: "sources", frame, source }) }, name(source));

/** The style that gives a hypothesis a colour of its own. A set of several is grey. */
export function hue(frame, hypothesis) {
  const index = frame.hypotheses.indexOf(hypothesis);
  if (index < CHOSEN_HUES) return `--hue: var(${index < 0 ? "--faint" : `--hue-${index}`});`;
  return `--hue: oklch(${0.56 + 0.1 * (index % 3)} 0.15 ${Math.round(index * GOLDEN_ANGLE) % 360});`;
}

export function decision(frame, hypothesis) {
  if (hypothesis === null) return h("span.faint", "undecided");
  return h("span.hypothesis", { style: hue(frame, hypothesis) }, name(hypothesis));
}

export function meter(value, tone) {
  const bar = h("span.track", h(`i.${tone}`, { style: `width: ${percent(value)}` }));
  return h("span.meter", bar, share(value));
}

/** Columns are [heading, classes, explanation]; a row is its attributes, then its cells. */
export function table(columns, rows) {
  const head = columns.map(([text, classes = "", title]) =>
    h(`th.${classes}`, { scope: "col", title }, text),
  );
  const body = rows.map(([attributes, ...cells]) =>
    h(
      "tr",
      attributes,
      cells.map((cell, index) => h(`td.${columns[index][1] ?? ""}`, cell)),
    ),
  );
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

export function chip(tone, href, isChosen, text, number) {
  const attributes = { href, "aria-current": isChosen && "true" };
  return h(`a.chip.${tone}`, attributes, text, number != null && h("b", count(number)));
}

/** A list's footer. `previous` and `next` are links, or false where there is no such page. */
export function pager({ offset, shown, total, previous, next }, ...notes) {
  const range = shown ? `${count(offset + 1)}-${count(offset + shown)}` : "None";
  const turn = (text, href) => h("a.button", { href, "data-key": `\n${text}` }, text);
  return h(
    "footer.bar.pager",
    h("span", h("b", `${range} of ${count(total)}`), notes),
    (previous || next) && [turn("Previous", previous), turn("Next", next)],
  );
}

/** The footer of a list that the route's `offset` pages through, `size` rows at a time. */
export function offsetPager({ offset, size, shown, total }, ...notes) {
  const previous = offset > 0 && linkWith({ offset: Math.max(0, offset - size) });
  const next = offset + size < total && linkWith({ offset: offset + size });
  return pager({ offset, shown, total, previous, next }, ...notes);
}

/** The head of an entity's or a source's panel. */
export function title(text, ...beside) {
  const close = { href: linkToDetail(), title: "Close (Esc)", "aria-label": "Close" };
  return h("div.title", h("h1", name(text)), beside, h("a.close", close, "×"));
}

export const fact = (term, value, title) => h("div", { title }, h("dt", term), h("dd", value));
export const section = (heading, note, ...content) =>
  h("section", h("div.subtitle", h("h2", heading), h("span.faint", note)), content);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", ...advice));

/** SVG path data through points whose coordinates run from 0 to 1, upwards. */
export function line(points) {
  return `M${points.map(([x, y]) => `${(100 * x).toFixed(2)} ${(100 - 100 * y).toFixed(2)}`).join("L")}`;
}

export function chart(classes, label, ...shapes) {
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
  return h(`svg.${classes}`, { ...frame, role: "img", "aria-label": label }, shapes);
}
