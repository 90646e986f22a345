// Corrections of the chosen objects, with Undo and Redo.

import { Problem, act, ask } from "./api.js";
import { byId, onSubmit } from "./dom.js";
import { refresh, state, watch } from "./state.js";

const OUTCOMES = { undo: "Undone", redo: "Redone" };
const newName = byId("new-name");
let isCorrecting = false;

export function theOneChosen() {
  if (state.chosen.length !== 1)
    throw new Problem("Choose one object first. Click it, or pick it from the list.");
  return state.chosen[0];
}

/** Sends the correction that `request` returns, and hands the result to `after`. One runs at a time. */
export async function correct(request, after = () => {}) {
  if (isCorrecting) return;
  isCorrecting = true;
  await act("Correcting\u2026", async () => {
    const body = { ...request(), revision: state.contents.summary.revision };
    const { correction } = await ask("/api/corrections", body).finally(refresh);
    after(correction);
    return `${OUTCOMES[body.kind] ?? "Done"}: ${correction.text}`;
  });
  isCorrecting = false;
}

watch(["contents"], () => {
  const { corrections, undone } = state.contents.history;
  for (const [button, next] of [
    [byId("undo"), corrections.at(-1)],
    [byId("redo"), undone.at(-1)],
  ]) {
    button.disabled = !next;
    button.title = button.firstElementChild.textContent = next?.text ?? "";
  }
});

// What the user is typing stays, unless the choice or its name changes.
let named = "";
watch(["chosen", "cards"], () => {
  const name = state.chosen.length === 1 ? state.cards.get(state.chosen[0]).name : "";
  if (named !== `${state.chosen} ${name}`) newName.value = name;
  named = `${state.chosen} ${name}`;
});

onSubmit(byId("rename"), () => correct(() => ({ kind: "rename", id: theOneChosen(), name: newName.value })));
byId("split").onclick = () => correct(() => ({ kind: "split", id: theOneChosen() }));
for (const kind of ["merge", "remove"])
  byId(kind).onclick = () => correct(() => ({ kind, ids: state.chosen }));
for (const kind of ["undo", "redo"]) byId(kind).onclick = () => correct(() => ({ kind }));
