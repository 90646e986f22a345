// The capture's photos with their objects, and corrections by pointing on them.

import { Problem, act, ask, newestOnly, say } from "./api.js";
import { correct, theOneChosen } from "./corrections.js";
import { byId, html, onSubmit, svg } from "./dom.js";
import { Figure } from "./figure.js";
import { choose, chooseClicked, set, state, watch } from "./state.js";

const [panel, list] = [byId("photos"), byId("photo")];
const figure = new Figure(panel, "numbers");
let shown = null; // the name of the photo on the screen
let clicks = null; // while the user points: each with its pixel in the photo's file, and whether it is on the thing
let pointedPath = "";

/** Whether the open photo shows all these objects. */
export const showsAll = (ids) =>
  shown === state.photo && ids.every((id) => figure.reply?.outlines.some((outline) => outline.id === id));

const takesPointing = (view) => !state.contents.heldOut.includes(view);

const fetchPhoto = newestOnly(async (isStale) => {
  const view = state.photo;
  panel.ariaBusy = true;
  const reply = await ask("/viewer/photo", { view, chosen: state.chosen }).finally(
    () => (panel.ariaBusy = false),
  );
  if (isStale()) return;
  if (view !== shown) {
    figure.zoomOut();
    if (reply.isRendered) say("This photo is not at hand, so a rendering is shown in its place.");
  }
  shown = view;
  figure.show(reply);
});

function step(by) {
  const { views } = state.contents;
  set({ photo: views.at((views.indexOf(state.photo) + by) % views.length) });
}

function pointing() {
  const pixels = (isOn) => clicks.filter((click) => click.isOn === isOn).map((click) => click.pixel);
  if (!pixels(true).length) throw new Problem("Click on the thing in the photo first.");
  return { view: shown, on: pixels(true), off: pixels(false) };
}

function drawClicks() {
  const dots = (clicks ?? []).map(({ pixel, isOn }) =>
    svg("path", { class: isOn ? "click" : "click off", d: `M${pixel}h0` }),
  );
  const transform = `scale(${1 / (figure.reply?.scale ?? 1)})`;
  figure.mark(svg("g", { transform }, svg("path", { class: "pointed", d: pointedPath }), ...dots));
}

const preview = newestOnly((isStale) =>
  act("Outlining\u2026 The first time, this loads a model.", async () => {
    if (!clicks?.length) return;
    const { path } = await ask("/viewer/pointed", pointing()).catch((error) => {
      if (!isStale()) point(clicks.slice(0, -1));
      throw error;
    });
    if (isStale()) return;
    pointedPath = path;
    drawClicks();
  }),
);

/** Takes these as the user's clicks so far. Null ends the pointing. */
function point(now) {
  clicks = now;
  if (!clicks?.length) pointedPath = "";
  byId("pointing").hidden = !clicks;
  byId("point").ariaPressed = Boolean(clicks);
  panel.classList.toggle("is-pointing", Boolean(clicks));
  drawClicks();
}

function pointAndPreview(now) {
  point(now);
  preview();
}

function finish(correction) {
  correct(
    () => ({ ...correction(), ...pointing() }),
    ({ ids }) => {
      choose(ids.slice(0, 1));
      point(null);
      byId("cut-name").value = "";
    },
  );
}

figure.explore((event) => {
  if (!clicks) return chooseClicked(figure.idAt(event), event);
  if (shown !== state.photo) return;
  const [[x, y], { width, height, scale }] = [figure.pixelAt(event), figure.reply];
  if (x < 0 || y < 0 || x >= width || y >= height) return;
  pointAndPreview([...clicks, { pixel: [x * scale, y * scale], isOn: !event.shiftKey }]);
});
watch(["contents"], () => {
  if (!list.length) list.append(...state.contents.views.map((value) => html("option", { value }, value)));
  byId("photos-tab").hidden = !list.length;
});
// A thing that is chosen elsewhere than on the photo takes its best photo, unless the last one shows it too.
watch(["chosen"], () => {
  const [best] = state.cards.get(state.chosen.at(-1))?.views ?? [];
  if (best && !clicks && !showsAll(state.chosen.slice(-1))) set({ photo: best });
  const name = state.chosen.length === 1 && state.cards.get(state.chosen[0]).name;
  byId("add-piece").textContent = name ? `Add to the ${name}` : "Add to the chosen";
});
watch(
  ["tab", "photo"],
  () => clicks && pointAndPreview(state.tab === "photos" && takesPointing(state.photo) ? [] : null),
);
watch(["tab", "photo", "chosen", "shapes"], () => {
  if (state.tab !== "photos") return;
  if (!state.photo)
    return set({ photo: state.contents.views.find(takesPointing) ?? state.contents.views[0] });
  const title = takesPointing(state.photo)
    ? ""
    : "This photo is held out, so no model may see it. Take another.";
  Object.assign(byId("point"), { disabled: Boolean(title), title });
  list.value = state.photo;
  fetchPhoto();
});
list.onchange = () => set({ photo: list.value });
byId("previous-photo").onclick = () => step(-1);
byId("next-photo").onclick = () => step(1);
byId("point").onclick = () => {
  set({ answer: null });
  pointAndPreview(clicks ? null : []);
};
byId("unpoint").onclick = () => pointAndPreview(clicks.slice(0, -1));
byId("add-piece").onclick = () => finish(() => ({ kind: "add", id: theOneChosen() }));
onSubmit(byId("pointing"), () =>
  finish(() => ({ kind: "cut", name: byId("cut-name").value.trim() || null })),
);
