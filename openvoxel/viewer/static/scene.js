// The 3D view: points while the camera moves, and the server's picture once it rests.

import { act, address, ask, newestOnly, report, say, send } from "./api.js";
import { byId, html, swatch } from "./dom.js";
import { Figure } from "./figure.js";
import { onGestures } from "./gestures.js";
import { between, orbited, panned, zoomed } from "./orbit.js";
import { Points } from "./points.js";
import { choose, chooseClicked, set, state, watch, withParts } from "./state.js";

const REST = 120; // milliseconds without a move, after which the camera rests
const FLIGHT = matchMedia("(prefers-reduced-motion)").matches ? 1 : 550; // milliseconds
const LONGEST_SIDE = 2560; // pixels of a picture

const [stage, panel] = [byId("stage"), byId("scene")];
const points = new Points(panel.querySelector("canvas"));
const figure = new Figure(panel);
let space; // the reply of /viewer/space
let pose; // where the camera is, or is flying to
let drawn; // where the points were last drawn from
let ownPose; // where the user last put the camera, with its storey
let flight = Promise.resolve();
let moves = 0; // a flight, a picture or a close-up is stale once this has changed
let closeUps = 0; // that are being worked out. A picture from here would only hold up the one from there
let resting;
let frame;

/** All that decides a picture, as `Look` in display.py. */
function look() {
  const [width, height] = [stage.clientWidth, stage.clientHeight];
  const scale = Math.min(devicePixelRatio, LONGEST_SIDE / Math.max(width, height));
  return {
    pose: { ...pose, storey: state.storey },
    width: Math.max(1, Math.round(width * scale)),
    height: Math.max(1, Math.round(height * scale)),
    chosen: state.chosen,
    hidden: state.hidden,
    mode: state.mode,
    cut_away: state.cutAway,
  };
}

/** What a search needs to know of the camera. */
export const viewpoint = () => ({ look: look(), own_pose: ownPose });

const fetchPicture = newestOnly(async (isStale) => {
  const movesBefore = moves;
  const reply = await ask("/viewer/picture", look()).catch((error) => {
    panel.ariaBusy = false;
    throw error;
  });
  await Promise.all([html("img", { src: reply.picture }).decode(), flight]);
  const isCurrent = !isStale() && moves === movesBefore;
  // Without points, a late picture is the only sign of a move.
  if (isCurrent || !points.isReady) figure.show(reply);
  panel.ariaBusy = !isCurrent || closeUps > 0;
});

function renew() {
  if (!pose || state.tab !== "scene") return;
  panel.ariaBusy = true;
  if (figure.element.hidden) drawFrom(drawn);
  if (!closeUps) fetchPicture();
}

const fetchPoints = newestOnly(async () => {
  if (points.works)
    points.load(await (await send(address("/viewer/points", { mode: state.mode }))).arrayBuffer());
});

function drawFrom(place) {
  drawn = place;
  if (!points.isReady) return;
  frame ??= requestAnimationFrame(() => {
    frame = null;
    if (state.tab === "scene") points.draw(space, drawn, state.storey, state.cutAway);
  });
  figure.element.hidden = true;
}

/** Moves the camera for the user. */
function steer(move) {
  if (!pose) return;
  moves += 1;
  drawFrom((pose = move(drawn)));
  ownPose = look().pose;
  panel.ariaBusy = true;
  clearTimeout(resting);
  resting = setTimeout(renew, points.isReady ? REST : 0);
}

export function flyTo({ storey, ...goal }) {
  const [from, start, own] = [drawn ?? goal, performance.now(), (moves += 1)];
  pose = goal;
  flight = (async () => {
    for (let share = 0; share < 1 && moves === own; await new Promise(requestAnimationFrame)) {
      share = points.isReady ? Math.min(1, (performance.now() - start) / FLIGHT) : 1;
      drawFrom(between(space, from, goal, share * share * (3 - 2 * share)));
    }
  })();
  set({ storey });
  renew();
}

/** Chooses objects, and frames them unless the user has gone on meanwhile. */
export async function goTo(ids) {
  if (!pose || !ids.length) return choose(ids);
  closeUps += 1;
  choose(ids);
  const [chosen, movesBefore] = [state.chosen, moves];
  const found = await ask("/viewer/close-up", look()).catch(report);
  closeUps -= 1;
  if (found && state.chosen === chosen && moves === movesBefore) flyTo(found);
  else renew();
}

async function showWhole(storey) {
  ownPose = await ask(
    address("/viewer/overview", { aspect: stage.clientWidth / stage.clientHeight, storey }),
  );
  flyTo(ownPose);
}

async function colourBy(mode) {
  const legend = await ask(address("/viewer/legend", { mode })).finally(
    () => (byId("mode").value = state.mode),
  );
  byId("legend").replaceChildren(...legend.map(([name, colour]) => html("li", {}, swatch(colour), name)));
  set({ mode: (byId("mode").value = mode) });
}

export async function openScene() {
  space = await ask("/viewer/space");
  say(space.notes.join(" "));
  const storeys = space.lids.map((_, storey) => html("option", { value: storey }, `Storey ${storey}`));
  byId("storey").append(...storeys);
  byId("storey").hidden = storeys.length < 2;
  await showWhole(storeys.length - 1);
  watch(["mode", "shapes"], fetchPoints);
  fetchPoints();
}

const inHalfHeights = (pixels) => (2 * pixels) / stage.clientHeight;
onGestures(panel, {
  drag: (dx, dy, pans) =>
    steer((from) =>
      pans ? panned(space, from, inHalfHeights(dx), inHalfHeights(dy)) : orbited(space, from, dx, dy),
    ),
  zoom: (factor, x, y) =>
    steer((from) =>
      zoomed(space, from, factor, inHalfHeights(x - stage.clientWidth / 2), inHalfHeights(y) - 1),
    ),
  click: async (event) => {
    if (figure.element.hidden) await fetchPicture();
    chooseClicked(figure.idAt(event), event);
  },
});
panel.ondblclick = (event) => event.shiftKey || goTo(state.chosen);
new ResizeObserver(renew).observe(stage);
watch(["mode", "cutAway", "hidden", "chosen", "shapes", "tab"], renew);
watch(["chosen", "hidden", "cards"], () => points.mark(withParts(state.chosen), withParts(state.hidden)));
watch(["storey"], () => (byId("storey").value = state.storey));
byId("whole").onclick = () => showWhole(state.storey).catch(report);
byId("storey").onchange = ({ target }) => showWhole(Number(target.value)).catch(report);
byId("cut-away").onchange = ({ target }) => set({ cutAway: target.checked });
byId("mode").onchange = ({ target }) => act("Colouring\u2026", () => colourBy(target.value));
