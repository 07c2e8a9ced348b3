// Remembers each tab's route, how far it was scrolled, and the row that was open.

import { byId } from "./dom.js";
import { currentRoute, detailOf, link, renewLinks, viewOf } from "./route.js";

const NARROW = matchMedia("(width < 1000px)");
const PAGING = ["after", "offset"];

const routes = new Map();
const scrolls = new Map();
let before = currentRoute();

history.scrollRestoration = "manual";

/** The link of a tab: where the user last was in it, if that was in this frame. */
export function linkToView(view, firstFrame) {
  const route = currentRoute();
  const last = view === viewOf(route) ? route : routes.get(view);
  const isKept = last && (last.frame ?? firstFrame) === (route.frame ?? firstFrame);
  return link(isKept ? last : { view: view !== "entities" && view, frame: route.frame });
}

/** What fills the window. On a narrow one, an open entity or source replaces its list. */
const screenOf = (route) => JSON.stringify([viewOf(route), NARROW.matches && detailOf(route)]);

/** Call `open` for a new route, and put the user where they expect to be in it. */
export function navigate(open) {
  const route = currentRoute();
  const view = byId(viewOf(route));
  routes.set(viewOf(before), before);
  scrolls.set(screenOf(before), scrollY);
  renewLinks();
  open();
  if (screenOf(route) !== screenOf(before)) scrollTo(0, scrolls.get(screenOf(route)) ?? 0);
  else if (PAGING.some((key) => route[key] !== before[key])) scrollToTopOf(view);
  if (viewOf(route) === viewOf(before) && detailOf(route) !== detailOf(before)) {
    const rows = [...view.querySelectorAll("a.row")];
    const closed = !detailOf(route) && rows.find((row) => row.dataset.key === detailOf(before));
    const focused = closed || (NARROW.matches && view.querySelector(".detail"));
    if (focused) focused.focus({ preventScroll: true });
  }
  before = route;
}

function scrollToTopOf(view) {
  const hidden = byId("top").offsetHeight + 12 - view.getBoundingClientRect().top;
  if (hidden > 0) scrollBy(0, -hidden);
}
