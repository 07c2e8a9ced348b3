// The page: follows the route, and keeps the panels that it names up to date.

import { askForToken, listenToSignIn, may } from "./access.js";
import { Problem, token } from "./api.js";
import { byId, fill, h, render } from "./dom.js";
import { openEntity } from "./entity.js";
import { QUICK_MS, SLOW_MS, keepUpdated, setSubject } from "./freshness.js";
import { showHealth } from "./health.js";
import { listenToUse } from "./row_order.js";
import { listenToKeys } from "./keys.js";
import { showList } from "./list.js";
import { count, empty } from "./parts.js";
import { linkToView, navigate } from "./navigation.js";
import { service, showStatus, watchService } from "./status.js";
import { countRejected, showRejected } from "./rejected.js";
import { VIEWS, currentRoute, detailOf, link, viewOf } from "./route.js";
import { listenToFilters, showFilters } from "./search.js";
import { openSources } from "./sources.js";
import { showOverview } from "./overview.js";

const TICK_MS = 250;
const BADGE_MS = 3000;

let session = new AbortController();
let panels = new AbortController();
let opened = null;
let badges = {};

const currentFrame = () =>
  service.status.frames.find(({ name }) => name === (currentRoute().frame ?? name));

function start() {
  session = new AbortController();
  opened = null;
  const ticker = setInterval(showStatus, TICK_MS);
  watchService(session.signal, onStatus, (reason) => {
    clearInterval(ticker);
    session.abort();
    panels.abort();
    service.status = null;
    askForToken(reason);
  });
}

function onStatus() {
  if (!service.status) return;
  const basis = JSON.stringify([service.status.frames, Boolean(service.outage)]);
  if (basis !== opened) open();
  opened = basis;
  showOverview(service.status, currentFrame());
}

/** Show the panels of the current route, and stop polling for the others. */
function open() {
  if (!service.status) return;
  panels.abort();
  panels = new AbortController();
  if (service.outage) panels.abort();
  const { signal } = panels;
  const route = currentRoute();
  const view = viewOf(route);
  const frame = currentFrame();
  showControls(route, view, frame);
  showOverview(service.status, frame);
  if (!frame) keepUpdated([], SLOW_MS, signal, () => Promise.reject(noFrame(route)));
  if (may.seeRejected()) openRejected(view, frame, signal);
  if (!frame) return;

  setSubject("health", null);
  setSubject("trouble", null, null);
  keepUpdated(["health", "trouble"], SLOW_MS, signal, async () =>
    setBadge("health", await showHealth(frame, signal)),
  );
  if (view === "sources") openSources(frame, route, signal);
  if (view !== "entities") return;
  showFilters(frame, route);
  setSubject(
    "rows",
    frame.name,
    empty("Reading the entities", "A million take a few seconds, once."),
  );
  keepUpdated(["rows"], QUICK_MS, signal, () => showList(frame, signal));
  openEntity(frame, route, signal);
}

function noFrame(route) {
  const detail = service.status.frames.length
    ? `There is no frame “${route.frame}”. Choose one above.`
    : "No worker has run here yet. Start one with `dsfusion worker`.";
  return new Problem("unknown_frame", detail);
}

function openRejected(view, frame, signal) {
  const [ids, pauseMs, update] =
    view === "rejected" ? [["rejected"], SLOW_MS, showRejected] : [[], BADGE_MS, countRejected];
  setSubject("rejected", [frame?.name]);
  keepUpdated(ids, pauseMs, signal, async () => setBadge("rejected", await update(frame, signal)));
}

function showControls(route, view, frame) {
  const { frames } = service.status;
  const title = [detailOf(route) ?? VIEWS[view], frame?.name, "dsfusion"];
  document.title = title.filter(Boolean).join(" · ");
  document.body.classList.toggle("has-detail", Boolean(detailOf(route)));
  for (const id of ["service", "tabs"]) byId(id).hidden = false;
  for (const id of Object.keys(VIEWS))
    byId(id).hidden = id !== view || (id === "rejected" ? !may.seeRejected() : !frame);
  byId("trouble").hidden = view !== "entities";
  byId("sign-out").hidden = !token.get();
  byId("frame").hidden = !frames.length;
  const names = frames.map(({ name }) => [name, name]);
  fill(byId("frame"), names, frame?.name);
  if (badges.frame !== frame?.name) badges = { frame: frame?.name };
  showTabs();
}

function setBadge(view, number) {
  badges[view] = number;
  showTabs();
}

function showTabs() {
  const tab = ([view, title]) =>
    h(
      "a",
      {
        href: linkToView(view, service.status.frames[0]?.name),
        "aria-current": view === viewOf(currentRoute()) && "page",
      },
      title,
      badges[view] > 0 && h(`b.${view === "health" ? "conflict" : ""}`, count(badges[view])),
    );
  const offered = Object.entries(VIEWS).filter(
    ([view]) => view !== "rejected" || may.seeRejected(),
  );
  render(byId("tabs"), offered.map(tab));
}

byId("frame").onchange = ({ target }) =>
  location.assign(link({ view: currentRoute().view, frame: target.value }));
new ResizeObserver(([{ contentRect }]) =>
  document.documentElement.style.setProperty("--top", `${contentRect.height}px`),
).observe(byId("top"));
addEventListener("hashchange", () => navigate(open));
listenToFilters(currentFrame);
listenToKeys();
listenToSignIn(start);
listenToUse();
start();
