// A picture from the server with its objects' outlines, which light up, show their names and take clicks.
// The resting 3D view, the floor plan and the photos are each one.

import { byId, html, svg } from "./dom.js";
import { onGestures } from "./gestures.js";
import { state, watch, withParts } from "./state.js";

const MOST_ZOOM = 16;
const LEAST_CLEARANCE = { numbers: 7, names: 12 }; // pixels on the screen from a label to its object's edge
const PIN_ROOM = 14; // pixels from a name's middle to its object, and to the stage's edge
const tooltip = byId("tooltip");

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

export class Figure {
  element = html("div", { className: "figure", hidden: true });
  #marks = svg("g", { class: "marks" });
  reply = null;
  #panel;
  #labels;
  #image = svg("image");
  #shade = svg("path", { class: "shade" });
  #outlines = svg("g");
  #sheet = svg("g", {}, this.#image, this.#shade, this.#outlines, this.#marks);
  #pins = html("div", { className: "pins" });
  #zoom = new DOMMatrix();

  /** The `labels` are "names" for all objects, or "numbers" with a tint while none is chosen. */
  constructor(panel, labels = null) {
    [this.#panel, this.#labels] = [panel, labels];
    this.element.append(svg("svg", { "aria-hidden": true }, this.#sheet), this.#pins);
    panel.append(this.element);
    panel.addEventListener("pointermove", (event) => {
      const card = !event.buttons && state.cards.get(Number(event.target.dataset.id));
      Object.assign(tooltip, { hidden: !card, textContent: card?.name ?? "" });
      Object.assign(tooltip.style, { left: `${event.clientX}px`, top: `${event.clientY}px` });
    });
    for (const name of ["pointerleave", "wheel"])
      panel.addEventListener(name, () => (tooltip.hidden = true), { passive: true });
    new ResizeObserver(() => this.#layOut()).observe(panel);
    watch(["chosen", "cards"], () => this.#light());
  }

  show(reply) {
    this.reply = reply;
    const { picture: href, width, height } = reply;
    for (const [name, value] of Object.entries({ href, width, height }))
      this.#image.setAttribute(name, value);
    this.#outlines.replaceChildren(
      ...reply.outlines.map(({ id, path }) => {
        const outline = svg("path", { class: "outline", d: path, "data-id": id });
        outline.style.setProperty("--own", state.cards.get(id)?.colour);
        return outline;
      }),
    );
    this.element.hidden = false;
    this.#light();
  }

  /** Draws on the picture, in its own pixels. */
  mark(...drawings) {
    this.#marks.replaceChildren(...drawings);
    this.#layOut();
  }

  /** Lets the user zoom into the picture and move it. */
  explore(click) {
    const move = (change) => {
      const [{ a, e, f }, { clientWidth, clientHeight }] = [change.multiply(this.#zoom), this.#panel];
      const within = (shift, side) => Math.min(0, Math.max(side * (1 - a), shift));
      this.#zoom = new DOMMatrix([a, 0, 0, a, within(e, clientWidth), within(f, clientHeight)]);
      this.#layOut();
    };
    onGestures(this.#panel, {
      click,
      drag: (dx, dy) => move(new DOMMatrix().translate(dx, dy)),
      zoom: (factor, x, y) => {
        const allowed = Math.max(1, Math.min(MOST_ZOOM, factor * this.#zoom.a)) / this.#zoom.a;
        move(new DOMMatrix().scale(allowed, allowed, 1, x, y));
      },
    });
  }

  zoomOut() {
    this.#zoom = new DOMMatrix();
  }

  /** The id of the object under a pointer, or 0. */
  idAt({ clientX, clientY }) {
    return Number(document.elementFromPoint(clientX, clientY)?.dataset.id ?? 0);
  }

  /** The picture's pixel under a pointer. */
  pixelAt({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#sheet.getScreenCTM().inverse());
    return [x, y];
  }

  #light() {
    if (!this.reply) return;
    const lit = withParts(state.chosen);
    for (const outline of this.#outlines.children)
      outline.classList.toggle("chosen", lit.includes(Number(outline.dataset.id)));
    const holes = this.reply.outlines
      .filter(({ id }) => lit.includes(id))
      .map(({ path }) => path)
      .join("");
    this.#shade.setAttribute("d", holes && `M0 0H${this.reply.width}V${this.reply.height}H0Z${holes}`);
    this.element.classList.toggle("numbered", this.#labels === "numbers" && !lit.length);
    this.#layOut();
  }

  #layOut() {
    const { clientWidth, clientHeight } = this.#panel;
    if (!this.reply || !clientWidth) return;
    const { width, height, turns = 0 } = this.reply;
    const scale =
      turns % 2
        ? Math.min(clientWidth / height, clientHeight / width)
        : Math.min(clientWidth / width, clientHeight / height);
    const matrix = this.#zoom
      .translate(clientWidth / 2, clientHeight / 2)
      .scale(scale)
      .rotate(-90 * turns)
      .translate(-width / 2, -height / 2);
    this.#sheet.setAttribute("transform", `matrix(${[..."abcdef"].map((key) => matrix[key])})`);
    this.#label(matrix, scale * this.#zoom.a);
  }

  /** Names the chosen objects from above, and labels the others that have room. No label covers another. */
  #label(matrix, scale) {
    this.#pins.replaceChildren();
    const stage = this.#panel.getBoundingClientRect();
    const taken = [...this.#marks.querySelectorAll("text, .robot")].map((mark) =>
      mark.getBoundingClientRect(),
    );
    const pin = (className, textContent, { x, y }) => {
      const pin = this.#pins.appendChild(html("span", { className, textContent }));
      Object.assign(pin.style, { left: `${x}px`, top: `${y}px` });
      const own = pin.getBoundingClientRect();
      if (taken.some((other) => overlap(own, other))) pin.remove();
      else taken.push(own);
    };
    for (const outline of this.#outlines.querySelectorAll(".chosen")) {
      const box = outline.getBoundingClientRect();
      const place = { x: box.x + box.width / 2 - stage.x, y: Math.max(PIN_ROOM, box.y - stage.y - PIN_ROOM) };
      if (overlap(box, stage)) pin("pin", state.cards.get(Number(outline.dataset.id)).name, place);
    }
    if (this.#labels !== "names" && !this.element.classList.contains("numbered")) return;
    for (const { id, middle, clearance } of this.reply.outlines) {
      if (clearance * scale < LEAST_CLEARANCE[this.#labels] || state.chosen.includes(id)) continue;
      const text = this.#labels === "names" ? state.cards.get(id)?.name : id;
      pin(`pin ${this.#labels}`, text, matrix.transformPoint(new DOMPoint(...middle)));
    }
  }
}
