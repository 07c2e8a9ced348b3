// "/" searches, the arrows move through a list, and Esc closes an entity or a source.

import { byId } from "./dom.js";
import { currentRoute, detailOf, linkToDetail, viewOf } from "./route.js";

const STEPS = { ArrowDown: 1, ArrowUp: -1 };

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    const view = byId(viewOf(currentRoute()));
    const isOurs = view.offsetParent && !document.querySelector("dialog[open]");
    if (!isOurs || event.ctrlKey || event.metaKey || event.altKey) return;
    const isTyping = event.target.matches("input, select");
    const stops = [...view.querySelectorAll("#search, .rows a.row")];
    const index = stops.indexOf(event.target);
    if (event.key === "/" && !isTyping && view.id === "entities") byId("search").focus();
    else if (event.key === "Escape" && detailOf(currentRoute())) location.assign(linkToDetail());
    else if (event.key in STEPS && index >= 0) stops[index + STEPS[event.key]]?.focus();
    else return;
    event.preventDefault();
  });
}
