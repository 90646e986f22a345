// The cards of the chosen objects.

import { address } from "./api.js";
import { correct } from "./corrections.js";
import { byId, html, onSubmit, swatch } from "./dom.js";
import { thumbnail, tile } from "./inventory.js";
import { goTo } from "./scene.js";
import { set, state, watch, withParts } from "./state.js";

const MOST_CARDS = 24;

function photoButton(id, view) {
  const picture = html("img", {
    loading: "lazy",
    alt: "",
    src: address("/viewer/crop", { id, view, voxels: state.cards.get(id).voxels }),
  });
  const onclick = () => set({ tab: "photos", photo: view });
  return html(
    "button",
    { className: "tile", ariaLabel: `Open the photo ${view}`, title: view, onclick },
    picture,
  );
}

function scaleForm(id) {
  const details = byId("scale-form").content.firstElementChild.cloneNode(true);
  const form = details.querySelector("form");
  onSubmit(form, () =>
    correct(() => ({ kind: "scale", id, side: form.side.value, metres: form.metres.valueAsNumber })),
  );
  return details;
}

function card(id, isAlone) {
  const { name, caption, colour, facts, links, parts, views } = state.cards.get(id);
  const chip = (other) =>
    html(
      "button",
      { className: "chip", title: `id ${other}`, onclick: () => goTo([other]) },
      state.cards.get(other).name,
    );
  const rows = [
    ...(state.matches.has(id) ? [["Match", `${Math.round(100 * state.matches.get(id))}% sure`]] : []),
    ...facts,
    ...links.map(([kind, ids]) => [kind, html("div", { className: "chips" }, ...ids.map(chip))]),
    ...(parts.length ? [["Parts", html("div", { className: "tiles" }, ...parts.map(tile))]] : []),
  ];
  const title = html("h3", {}, name, " ", html("small", {}, swatch(colour), `${id}`));
  return html(
    "article",
    { className: "card", ariaLabel: `${name} ${id}` },
    html("hgroup", {}, thumbnail(id), title, html("p", { className: "caption" }, caption)),
    withParts(state.hidden).includes(id) &&
      html("p", {}, "You have hidden it. It shows for as long as it is chosen."),
    isAlone && html("div", { className: "shots" }, ...views.map((view) => photoButton(id, view))),
    html("dl", {}, ...rows.flatMap(([heading, value]) => [html("dt", {}, heading), html("dd", {}, value)])),
    isAlone && scaleForm(id),
  );
}

watch(["chosen", "cards", "hidden"], () => {
  const { chosen } = state;
  const more =
    chosen.length > MOST_CARDS
      ? [html("p", { className: "card" }, `and ${chosen.length - MOST_CARDS} more`)]
      : [];
  byId("cards").replaceChildren(
    ...chosen.slice(0, MOST_CARDS).map((id) => card(id, chosen.length === 1)),
    ...more,
  );
  byId("welcome").hidden = chosen.length > 0;
});
watch(["chosen"], () => byId("details").scrollTo(0, 0));
