// A frame's entities, the most conflicted first.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import {
  STATUSES,
  ago,
  count,
  decision,
  empty,
  meter,
  name,
  pill,
  plural,
  span,
  table,
} from "./parts.js";
import { here, nearby } from "./route.js";

const ROWS = 50;
const HOLD_MS = 1500;
export const UNDECIDED = "*";

let shown = [];
let heldUntil = 0;

/** Rows keep their order while the reader aims at one. */
export function holdOrder() {
  heldUntil = performance.now() + HOLD_MS;
}

export async function showList({ frame, now }, signal) {
  const place = here();
  const undecided = place.decision === UNDECIDED;
  const listing = await get(
    "entities",
    {
      frame: frame.name,
      order: "conflict",
      limit: ROWS,
      after: place.after,
      search: place.search,
      status: place.status,
      decision: !undecided && place.decision,
      undecided,
    },
    signal,
  );

  const rows = performance.now() < heldUntil ? inShownOrder(listing.entities) : listing.entities;
  shown = rows.map((row) => row.entity);
  render(byId("statuses"), chips(listing.counts, place.status));
  render(
    byId("rows"),
    rows.length ? rowTable(frame, rows, place.entity, now()) : nothing(listing),
    footer(listing, place),
  );
}

function inShownOrder(rows) {
  const place = (row) => (shown.includes(row.entity) ? shown.indexOf(row.entity) : ROWS);
  return rows.toSorted((one, other) => place(one) - place(other));
}

function chips(counts, chosen) {
  const chip = (status, text, number) =>
    h(
      `a.chip.${status ?? ""}`,
      {
        href: nearby({ status, after: null }),
        "aria-current": status === chosen && "true",
      },
      text,
      h("b", count(number)),
    );
  const all = STATUSES.reduce((sum, status) => sum + counts[status], 0);
  return [chip(undefined, "all", all), STATUSES.map((at) => chip(at, at, counts[at]))];
}

function rowTable(frame, rows, chosen, now) {
  const measure = frame.measure === "conflict" ? "Conflict K" : "Disagreement";
  const columns = [
    ["Entity", "grows"],
    ["Decision", "clipped"],
    ["Status"],
    [measure, "optional"],
    ["Updated", "number.roomy"],
  ];
  return table(
    columns,
    rows.map((row) => [
      { "aria-current": row.entity === chosen && "true" },
      h(
        "a.row",
        { href: nearby({ entity: row.entity }), "data-key": row.entity, title: row.entity },
        name(row.entity),
      ),
      decision(frame, row.decision),
      pill(row.status),
      meter(row.measure, row.status),
      h("span.faint", ago(now - row.time)),
    ]),
  );
}

function nothing(listing) {
  if (STATUSES.some((status) => listing.counts[status])) {
    const href = nearby({ search: null, status: null, decision: null, after: null });
    return empty("No entity matches", h("a", { href }, "Clear the filters"));
  }
  return empty(
    "No entities yet",
    "Send a report with ",
    h("code", "dsfusion publish"),
    " or ",
    h("code", "POST /v1/reports"),
    ".",
  );
}

function footer(listing, place) {
  const behind =
    listing.behind_seconds >= 1 &&
    ` They change faster than this list can follow: it may lack those of the last ${span(listing.behind_seconds)}.`;
  return (
    listing.matches > 0 &&
    h(
      "footer.bar",
      h("span", `${plural(listing.matches, "entity", "entities")}, most conflicted first.`, behind),
      place.after ? h("a", { href: nearby({ after: null }) }, "First page") : null,
      listing.next &&
        h("a", { href: nearby({ after: listing.next }), "data-key": "\n" }, "Next page"),
    )
  );
}
