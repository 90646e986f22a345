// The Ids box, and what can be done with the choice that changes nothing in the scene.

import { act, ask, say, send } from "./api.js";
import { theOneChosen } from "./corrections.js";
import { byId, html, onSubmit } from "./dom.js";
import { goTo } from "./scene.js";
import { choose, set, state, watch } from "./state.js";

const box = byId("ids");

/** The buttons act on what the box shows, so a wrong id leaves nothing chosen. */
function chooseTyped() {
  const words = box.value.split(/[\s,]+/).filter(Boolean);
  const wrong = words.find((word) => !state.cards.has(Number(word)));
  say(wrong ? `No object has the id ${wrong}. Click one, or pick it from the list.` : "", true);
  goTo(wrong ? [] : words.map(Number));
}

async function findGoal() {
  const id = theOneChosen();
  const goal = await ask("/api/goal", { id });
  if (`${state.chosen}` === `${id}`)
    set({ goal, tab: "plan", storey: goal.storey, answer: { sentence: goal.sentence, notes: [] } });
}

async function download() {
  const response = await send("/viewer/download", {
    format: byId("format").value,
    chosen: state.chosen,
    hidden: state.hidden,
  });
  const href = URL.createObjectURL(await response.blob());
  html("a", { href, download: response.headers.get("X-Name") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return JSON.parse(response.headers.get("X-Notes")).join(" ");
}

watch(["chosen"], () => {
  box.value = state.chosen.join(", ");
  byId("on-the-choice").hidden = !state.chosen.length;
});
watch(["hidden"], () => {
  const count = state.hidden.length;
  Object.assign(byId("unhide"), {
    hidden: !count,
    textContent: `Unhide ${count} ${count === 1 ? "object" : "objects"}`,
  });
});
watch(
  ["contents"],
  () =>
    byId("format").length ||
    byId("format").append(...state.contents.formats.map((name) => html("option", {}, name))),
);
box.onchange = chooseTyped;
onSubmit(byId("choice"), () => {}); // Enter has changed the box already
byId("clear").onclick = () => choose([]);
byId("hide").onclick = () => {
  set({ hidden: [...new Set([...state.hidden, ...state.chosen])] });
  choose([]);
};
byId("unhide").onclick = () => set({ hidden: [] });
byId("goal").onclick = () => act("Looking for a place to stop\u2026", findGoal);
onSubmit(byId("download"), () => act("Making the file\u2026", download));
