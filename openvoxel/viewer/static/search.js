// The search box, the queries to try, and the answer in words.

import { Problem, act, ask, report } from "./api.js";
import { byId, html, onSubmit } from "./dom.js";
import { showsAll } from "./photos.js";
import { flyTo, viewpoint } from "./scene.js";
import { choose, set, state, watch } from "./state.js";

const box = byId("query");
let hasSearched = false;

async function search() {
  const [text, photo] = [box.value.trim(), state.tab === "photos" ? state.photo : null];
  if (!text) throw new Problem("Type what to look for: a name, a description or a question.");
  const answer = await ask("/viewer/search", { text, photo, ...viewpoint() });
  hasSearched = true;
  const matches = new Map(answer.matches.filter(([id]) => state.cards.has(id)));
  choose(matches.keys(), { matches, answer });
  if (photo && answer.pose && !(matches.size && showsAll(state.chosen))) set({ tab: "scene" });
  if (answer.pose) flyTo(answer.pose);
}

const find = () =>
  act(hasSearched ? "Searching\u2026" : "Searching\u2026 The first search may load a model.", search);

onSubmit(byId("search"), find);
box.addEventListener("input", () => ask("/viewer/warm-up", {}).catch(report), { once: true });
watch(["contents"], () => {
  byId("suggestions").replaceChildren(
    ...state.contents.suggestions.map((text) => {
      const onclick = () => {
        box.value = text;
        find();
      };
      return html("button", { className: "chip", onclick }, text);
    }),
  );
});
watch(["answer"], () => {
  const { sentence, notes } = state.answer ?? {};
  byId("answer").replaceChildren(
    ...(state.answer ? [sentence, ...notes.map((note) => html("small", {}, note))] : []),
  );
});
