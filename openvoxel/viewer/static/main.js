// Opens the page, switches its tabs, and follows what others do to the scene.

import { ask, report, say } from "./api.js";
import "./cards.js";
import "./choice.js";
import { byId } from "./dom.js";
import "./plan.js";
import { openScene } from "./scene.js";
import "./search.js";
import { choose, refresh, set, state, watch } from "./state.js";

const BETWEEN_LOOKS = 800; // milliseconds
const TABS = ["scene", "plan", "photos"];

function showTab() {
  for (const tab of TABS) {
    byId(`${tab}-tab`).ariaSelected = tab === state.tab;
    byId(tab).hidden = tab !== state.tab;
  }
  for (const control of document.querySelectorAll("[data-tabs]")) {
    control.classList.toggle("off-tab", !control.dataset.tabs.includes(state.tab));
  }
}

function showSummary() {
  const { name, things, rooms, views, provisional, has_objects: hasObjects } = state.contents.summary;
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  document.title = `${name} \u2013 OpenVoxel`;
  document.body.classList.toggle("without-objects", !hasObjects);
  byId("scene-name").textContent = name;
  byId("mode").options[0].text = state.contents.summary.has_colour ? "Colour" : "Shape";
  byId("summary").textContent = hasObjects
    ? `${counted(things, "thing")}${rooms.length ? ` in ${counted(rooms.length, "room")}` : ""}, from ${counted(views, "view")}.`
    : "This scene has surfaces, but no named objects.";
  if (provisional) byId("summary").append(" The captions are not finished.");
}

async function follow() {
  for (let wasLost = false; ; await new Promise((done) => setTimeout(done, BETWEEN_LOOKS))) {
    if (document.hidden) continue;
    try {
      if ((await ask("/api/revision")).revision !== state.contents.summary.revision) await refresh();
      if (wasLost) say("");
      wasLost = false;
    } catch (error) {
      if (!wasLost) report(error);
      wasLost = true;
    }
  }
}

for (const tab of TABS) byId(`${tab}-tab`).onclick = () => set({ tab });
addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape" || target.matches("input, select")) return;
  if (state.tab === "photos") set({ tab: "scene" });
  else choose([]);
});
// A message has been read once the user goes on to something else.
for (const part of document.querySelectorAll("[role=tabpanel], nav"))
  part.addEventListener("pointerdown", () => say(""));
watch(["tab"], showTab);
watch(["contents"], showSummary);
showTab();
refresh().then(openScene).then(follow).catch(report);
