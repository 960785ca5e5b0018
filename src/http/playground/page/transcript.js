// Shows a mode's turns, and follows new text while the reader is near the end.

import { byId } from "./dom.js";
import { closeCard } from "./tokens.js";

/** How near its end, in pixels, the transcript must be to follow new text. */
const FOLLOW_DISTANCE = 80;

const [scroller, transcript, welcome] = ["scroller", "transcript", "welcome"].map((id) =>
  byId(id, HTMLElement),
);
let isFollowing = true;
let scrolled = 0;

/** Turns that stay are not moved, so they keep the focus. @param {HTMLElement[]} turns */
export function show(turns) {
  closeCard();
  for (const shown of [...transcript.children]) if (!turns.some((turn) => turn === shown)) shown.remove();
  transcript.append(...turns.slice(transcript.children.length));
  welcome.hidden = turns.length > 0;
}

export function follow() {
  isFollowing = true;
}

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const isAtEnd = scrollHeight - scrollTop - clientHeight < FOLLOW_DISTANCE;
  isFollowing = isAtEnd || (isFollowing && scrollTop >= scrolled);
  scrolled = scrollTop;
});
const observer = new ResizeObserver(() => {
  if (isFollowing && welcome.hidden) scroller.scrollTop = scroller.scrollHeight;
});
observer.observe(transcript);
observer.observe(scroller);
