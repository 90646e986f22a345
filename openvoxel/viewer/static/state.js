// What this page shows and has chosen. Each part of the page watches the keys that it draws.

import { ask } from "./api.js";

export const state = {
  contents: null, // the reply of /viewer/contents
  cards: new Map(), // by id
  shapes: "", // changes when a correction changes what there is to see, and not with a name
  chosen: [],
  matches: new Map(), // the confidence of each id in the last answer
  answer: null,
  hidden: [],
  mode: "colour",
  cutAway: true,
  storey: 0,
  tab: "scene",
  photo: null,
  goal: null,
};
const watchers = [];

export function watch(keys, action) {
  watchers.push({ keys, action });
}

export function set(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, action } of watchers) {
    if (keys.some((key) => changed.includes(key))) action();
  }
}

export function choose(ids, { matches = new Map(), answer = null } = {}) {
  set({ chosen: [...new Set(ids)], matches, answer, goal: null });
}

/** The choice after a click on an object, or on none. With Shift, it adds or drops that one. */
export function chooseClicked(id, event) {
  const others = state.chosen.filter((other) => other !== id);
  if (!event.shiftKey) choose(id ? [id] : []);
  else if (id) choose(others.length < state.chosen.length ? others : [...others, id]);
}

export const withParts = (ids) => ids.flatMap((id) => [id, ...withParts(state.cards.get(id).parts)]);

/** Reads the scene's objects again. After a run, ids mean other objects, so the page starts anew. */
export async function refresh() {
  const contents = await ask("/viewer/contents");
  const [now, before] = [contents.summary, state.contents?.summary];
  if (now.revision === before?.revision) return;
  if (before && now.results_revision !== before.results_revision) return location.reload();
  const cards = new Map(contents.cards.map((card) => [card.id, card]));
  const known = (ids) => (ids.every((id) => cards.has(id)) ? ids : ids.filter((id) => cards.has(id)));
  const shapes = contents.cards.map(({ id, voxels, parts }) => [id, voxels, parts]).join(" ");
  set({
    contents,
    cards,
    shapes,
    chosen: known(state.chosen),
    hidden: known(state.hidden),
    answer: null,
    goal: null,
  });
}
