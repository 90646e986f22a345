// Turns the mouse, fingers and keys on an element into drags, zooms and clicks.

const CLICK_REACH = 5; // pixels that a pointer may move in a click
const KEY_STEP = 40; // pixels of a drag
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_KEYS = { "+": 1.25, "=": 1.25, "-": 0.8 };

/** Calls `drag(dx, dy, pans)`, `zoom(factor, x, y)` about a pixel of the element, and `click(event)`. */
export function onGestures(element, { drag, zoom, click }) {
  const pointers = new Map();
  let travelled = 0;
  const place = (event) => {
    const box = element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };

  element.addEventListener("pointerdown", (event) => {
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, place(event));
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const [[x, y], [lastX, lastY]] = [place(event), pointers.get(event.pointerId)];
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    pointers.set(event.pointerId, [x, y]);
    travelled += Math.hypot(x - lastX, y - lastY);
    if (other) {
      const apart = (fromX, fromY) => Math.hypot(fromX - other[0], fromY - other[1]) + 1;
      drag((x - lastX) / 2, (y - lastY) / 2, true);
      zoom(apart(x, y) / apart(lastX, lastY), (x + other[0]) / 2, (y + other[1]) / 2);
    } else if (travelled > CLICK_REACH) {
      drag(x - lastX, y - lastY, event.shiftKey || event.buttons > 1);
    }
  });
  element.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled <= CLICK_REACH && event.button === 0) click(event);
  });
  element.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  element.addEventListener("contextmenu", (event) => event.preventDefault());
  element.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      // Some browsers count lines, and a pinch on a touchpad comes as small steps with Ctrl.
      const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 6 : 1);
      zoom(Math.exp(-Math.max(-300, Math.min(300, pixels)) / 600), ...place(event));
    },
    { passive: false },
  );
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) drag(...ARROWS[event.key].map((sign) => sign * KEY_STEP), event.shiftKey);
    else if (event.key in ZOOM_KEYS)
      zoom(ZOOM_KEYS[event.key], element.clientWidth / 2, element.clientHeight / 2);
    else return;
    event.preventDefault();
  });
}
