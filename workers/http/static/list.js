// A frame's entities, the most conflicted first.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { example } from "./example.js";
import { holder } from "./row_order.js";
import { STATUSES, chip, decision, empty, meter, name, pager, pill, table, total } from "./parts.js";
import { currentRoute, linkToDetail, linkWith } from "./route.js";
import { ago, span } from "./time.js";

const ROWS = 50;
export const UNDECIDED = "*";

const inHeldOrder = holder((row) => row.entity);

export function listQuery(frame, { after, search, status, decision }) {
  const undecided = decision === UNDECIDED;
  const filters = { search: search?.trim(), status, decision: !undecided && decision, undecided };
  return { frame: frame.name, order: "conflict", limit: ROWS, after, ...filters };
}

export async function showList(frame, signal) {
  const route = currentRoute();
  const question = listQuery(frame, route);
  const listing = await get("entities", question, signal);
  const { rows, note } = inHeldOrder(question, listing.entities, ROWS);
  const opener = ({ entity }) =>
    h("a.row", { href: linkToDetail({ entity }), "data-key": entity }, name(entity));
  render(
    byId("rows"),
    chips(listing.filtered_counts, route.status),
    rows.length ? entityTable(frame, rows, opener) : nothing(frame, listing, question.search),
    listing.matches > 0 && footer(listing, note),
  );
}

function chips(counts, chosen) {
  const one = (status, text, number) =>
    chip(status ?? "", linkWith({ status, after: null }), status === chosen, text, number);
  return h(
    "nav.bar.chips",
    { id: "statuses", "aria-label": "Status" },
    one(undefined, "all", total(counts)),
    STATUSES.map((status) => one(status, status, counts[status])),
  );
}

export function entityTable(frame, rows, opener) {
  const columns = [
    ["Entity", "name.grows"],
    ["Decision", "name"],
    ["Status"],
    [frame.measure === "conflict" ? "Conflict K" : "Disagreement", "optional"],
    ["Last report", "number.roomy"],
  ];
  const cells = (row) => [
    decision(frame, row.decision),
    pill(row.status),
    meter(row.measure, row.status),
    h("span.faint", row.last_report === null ? "–" : ago(row.last_report)),
  ];
  const left = ["", pill("unknown", "moved"), "", ""];
  return table(
    columns,
    rows.map((row) => [
      { "aria-current": row.entity === currentRoute().entity && "true" },
      opener(row),
      ...(row.hasLeft ? left : cells(row)),
    ]),
  );
}

function nothing(frame, listing, search) {
  if (!search && !total(listing.counts)) return example(frame);
  const cleared = linkWith({ search: null, status: null, decision: null, after: null });
  const past = { href: linkToDetail({ entity: search }) };
  return empty(
    "No entity matches",
    h("a", { href: cleared }, "Clear the filters"),
    search && [", or ", h("a", past, "look for that name in history")],
  );
}

function footer({ entities, offset, matches, previous, next, behind_seconds: behind }, held) {
  const pages = {
    offset,
    shown: entities.length,
    total: matches,
    previous: offset > 0 && linkWith({ after: previous }),
    next: next !== null && linkWith({ after: next }),
  };
  const lacks = `. They change faster than this list can follow: it may lack those of the last ${span(behind)}.`;
  return pager(pages, held || h("span.roomy", ", most conflicted first"), behind >= 1 && lacks);
}
