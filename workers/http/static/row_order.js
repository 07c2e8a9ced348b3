// Holds the order of a list's rows while it is in use, so that none moves away under the user.

const POINTER_MS = 1500;
/** A finger gives no warning before it lands, so a touch holds for much longer. */
const TOUCH_MS = 15_000;
const HELD = ", order paused while you use the list";

let heldUntil = 0;
let touches = 0;

export const isHeld = () => touches > 0 || performance.now() < heldUntil;

export function listenToUse() {
  const hold = (ms) => (heldUntil = Math.max(heldUntil, performance.now() + ms));
  for (const type of ["pointermove", "keydown"])
    addEventListener(type, ({ target }) => target.closest?.(".rows tbody") && hold(POINTER_MS));
  for (const type of ["touchstart", "touchend", "touchcancel"])
    addEventListener(type, (event) => {
      touches = event.touches.length;
      hold(TOUCH_MS);
    });
}

/** A function that gives a list's rows to show. `question` tells one list from the next. */
export function holder(keyOf) {
  let shown = [];
  let asked;
  return (question, rows, most) => {
    if (isHeld() && asked === JSON.stringify(question)) {
      const fresh = new Map(rows.map((row) => [keyOf(row), row]));
      const kept = shown.map((old) => fresh.get(keyOf(old)) ?? { ...old, hasLeft: true });
      shown = [...new Set([...kept, ...rows])].slice(0, most);
    } else shown = rows;
    asked = JSON.stringify(question);
    return { rows: shown, note: shown.some((row, index) => row !== rows[index]) && HELD };
  };
}
