// Where the reader is. All of it is in the address, so every view can be linked to.

import { query } from "./api.js";

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of a place. */
export const link = (place) => `#${query(place)}`;

/** The address of this place with some changes. */
export const nearby = (changes) => link({ ...here(), ...changes });
