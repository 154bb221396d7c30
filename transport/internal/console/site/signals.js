// The events with which any module asks for the page to be redrawn.

/** "draw" shows what is known, and "refresh" reads it again first. */
export const signals = new EventTarget();
export const redraw = () => signals.dispatchEvent(new Event("draw"));
export const refresh = () => signals.dispatchEvent(new Event("refresh"));
