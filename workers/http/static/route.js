// The route: which view, frame, entity and filters are shown. All of it is in the URL's fragment,
// so every view can be linked to.

import { query } from "./api.js";

export const VIEWS = {
  health: "Health",
  entities: "Entities",
  sources: "Sources",
  rejected: "Rejected",
};
const NO_DETAIL = { at: null, since: null, until: null, hypotheses: null, parts: null, rows: null };

export const currentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const viewOf = (route) => (Object.hasOwn(VIEWS, route.view) ? route.view : "entities");

/** The entity or the source that is open beside its list, if any. */
export const detailOf = (route) =>
  ({ entities: route.entity, sources: route.source })[viewOf(route)];

/** The link to a route. It is never a bare "#", which would scroll to the top. */
export const link = (route) => `#${query(route) || "/"}`;

/** The link to the current route with some changes. An element keeps them, for `renewLinks`. */
export const linkWith = (changes) => ({
  changes: JSON.stringify(changes, (_, value) => value ?? null),
  toString: () => link({ ...currentRoute(), ...changes }),
});

/** Start every such link from a new route. Its panel is only drawn anew when the server answers. */
export function renewLinks() {
  for (const anchor of document.querySelectorAll("a[data-changes]"))
    anchor.href = linkWith(JSON.parse(anchor.dataset.changes));
}

/** The link that opens an entity or a source beside the current list, or with neither closes it. */
export const linkToDetail = ({ entity, source } = {}) => linkWith({ ...NO_DETAIL, entity, source });
