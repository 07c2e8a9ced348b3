// The filters above the list of entities.

import { Problem, get, within } from "./api.js";
import { byId, fill } from "./dom.js";
import { UNDECIDED, listQuery } from "./list.js";
import { currentRoute, linkToDetail, linkWith } from "./route.js";

const TYPING_MS = 120;
const LONGEST_WAIT_MS = 30_000;

let typing = null;

const typed = () => byId("search").value.trim();

export function showFilters(frame, route) {
  const hypotheses = frame.hypotheses.map((name) => [name, name]);
  const options = [["", "Any decision"], ...hypotheses, [UNDECIDED, "Undecided"]];
  fill(byId("decision"), options, route.decision ?? "");
  if (!typing && typed() !== (route.search ?? "")) byId("search").value = route.search ?? "";
}

export function listenToFilters(currentFrame) {
  byId("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS);
  };
  byId("filters").onsubmit = (event) => {
    event.preventDefault();
    search();
    if (typed()) openMatch(currentFrame(), typed());
  };
  byId("decision").onchange = ({ target }) =>
    location.assign(linkWith({ decision: target.value, after: null }));
}

function search() {
  clearTimeout(typing);
  typing = null;
  if (typed() !== (currentRoute().search ?? ""))
    location.replace(linkWith({ search: typed(), after: null }));
}

/** Open the entity of exactly that name, or else the first that the list has for it. */
async function openMatch(frame, text) {
  const ask = (path, parameters) =>
    get(path, parameters, within(LONGEST_WAIT_MS)).catch((error) => {
      if (!(error instanceof Problem)) throw error; // the list shows those
    });
  const found =
    (await ask("entities/-", { frame: frame.name, entity: text })) ??
    (await ask("entities", { ...listQuery(frame, currentRoute()), limit: 1 }))?.entities[0];
  if (found && currentRoute().search === text)
    location.assign(linkToDetail({ entity: found.entity }));
}
