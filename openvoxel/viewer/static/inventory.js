// The list of objects, by room and name.

import { address } from "./api.js";
import { byId, html } from "./dom.js";
import { goTo } from "./scene.js";
import { chooseClicked, state, watch } from "./state.js";

const [list, filter] = [byId("inventory"), byId("filter")];
const unfolded = new Set(); // the first ids of the names whose objects show one by one
const idsOf = new WeakMap(); // by button

export function thumbnail(id) {
  // The browser keeps a picture by its address, and an id may stand for other voxels after a correction.
  const src = address(`/api/objects/${id}/thumbnail`, { voxels: state.cards.get(id).voxels });
  return html("img", { loading: "lazy", alt: "", src });
}

/** A button with one object's picture and id. */
export function tile(id) {
  const label = `${state.cards.get(id).name} ${id}`;
  const onclick = (event) => (event.shiftKey ? chooseClicked(id, event) : goTo([id]));
  const button = html(
    "button",
    { className: "tile", ariaLabel: label, title: label, onclick },
    thumbnail(id),
    html("span", {}, `${id}`),
  );
  idsOf.set(button, [id]);
  return button;
}

function row(name, ids) {
  const tiles =
    ids.length > 1 && html("div", { className: "tiles", hidden: !unfolded.has(ids[0]) }, ...ids.map(tile));
  const count = tiles && html("small", {}, `${ids.length}`);
  const button = html(
    "button",
    { className: "name", title: name },
    thumbnail(ids[0]),
    html("span", {}, name),
    count,
  );
  button.onclick = (event) => {
    if (tiles) {
      tiles.hidden = !tiles.hidden && `${state.chosen}` === `${ids}`;
      unfolded[tiles.hidden ? "delete" : "add"](ids[0]);
    }
    goTo(event.shiftKey ? [...state.chosen, ...ids] : ids);
  };
  idsOf.set(button, ids);
  return html("div", {}, button, tiles);
}

function markChosen() {
  for (const button of list.querySelectorAll("button"))
    button.ariaCurrent = idsOf.get(button).some((id) => state.chosen.includes(id));
}

function fill() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const sections = state.contents.sections.flatMap(({ title, names }) => {
    const shown = names.filter(([name]) => words.every((word) => name.toLowerCase().includes(word)));
    const count = shown.reduce((total, [, ids]) => total + ids.length, 0);
    const heading = html("summary", {}, `${title} \u00b7 ${count}`);
    return count ? [html("details", { open: true }, heading, ...shown.map((own) => row(...own)))] : [];
  });
  list.replaceChildren(
    ...(sections.length
      ? sections
      : [html("p", {}, "No name has these words. The search also goes by looks and use.")]),
  );
  markChosen();
}

filter.oninput = fill;
watch(["contents"], fill);
watch(["chosen"], markChosen);
