// The tip that follows the pointer. Nothing is said only there: each thing that has one also has a page or a table.

import {element} from './dom.js';

/** @typedef {(at: {x: number, y: number, width: number}) => (string | false | undefined)[] | undefined} Lines */

/** @type {WeakMap<Element, Lines>} */
const tips = new WeakMap();
/** @type {{x: number, y: number} | undefined} */
let pointer;

/** Shows the tip of what is under the pointer now, which an update may have changed. */
export function showTip() {
  const tip = element('tip');
  const under = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest('[data-tip]');
  const box = under?.getBoundingClientRect();
  const lines = pointer && under && box && tips.get(under)?.({x: pointer.x - box.left, y: pointer.y - box.top, width: box.width});
  tip.hidden = !lines;
  if (!lines || !pointer) return;
  tip.textContent = lines.filter(Boolean).join('\n');
  tip.style.left = `${Math.max(0, Math.min(pointer.x + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(pointer.y + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

/** The properties of an element that has a tip. `lines` is given the pointer's place in it, and its width. @param {Lines} lines */
export const tipped = lines => ({'data-tip': '', ref: (/** @type {Element} */ node) => tips.set(node, lines)});

/** @param {PointerEvent} event */
function follow(event) {
  pointer = {x: event.clientX, y: event.clientY};
  showTip();
}

addEventListener('pointermove', follow);
addEventListener('pointerdown', follow);
for (const name of ['hashchange', 'scroll', 'keydown']) {
  addEventListener(name, () => {
    pointer = undefined;
    showTip();
  });
}
