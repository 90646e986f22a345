// The floor plan, with a robot's goal on it.

import { address, ask, newestOnly } from "./api.js";
import { byId, svg } from "./dom.js";
import { Figure } from "./figure.js";
import { dot } from "./orbit.js";
import { chooseClicked, state, watch } from "./state.js";

const BAR_MARGIN = 20; // pixels of the plan
const panel = byId("plan");
const figure = new Figure(panel, "names");

function drawMarks() {
  if (!figure.reply) return;
  const {
    height,
    bar: [length, words],
    pixelFromWorld,
    pixelsPerMetre,
  } = figure.reply;
  const marks = [
    ...figure.reply.rooms.flatMap(({ id, name, path, middle: [x, y] }) => [
      svg("path", { class: state.answer?.rooms?.includes(id) ? "room chosen" : "room", d: path }),
      svg("text", { class: "room-name", x, y }, name),
    ]),
    svg("path", { class: "bar", d: `M${BAR_MARGIN} ${height - BAR_MARGIN - 6}v6h${length}v-6` }),
    svg("text", { x: BAR_MARGIN + 8, y: height - BAR_MARGIN - 8 }, words),
  ];
  if (state.goal?.pose && state.goal.storey === state.storey) {
    const onPlan = (point) => pixelFromWorld.map((row) => dot(row, point) + row[3]);
    const [cx, cy] = onPlan(state.goal.pose.position);
    marks.push(
      svg("path", { class: "gaze", d: `M${cx} ${cy}L${onPlan(state.goal.target)}` }),
      svg("circle", { class: "robot", cx, cy, r: state.goal.robot.radius * pixelsPerMetre }),
    );
  }
  figure.mark(...marks);
}

const fetchPlan = newestOnly(async () => {
  panel.ariaBusy = true;
  figure.show(
    await ask(address("/viewer/plan", { storey: state.storey })).finally(() => (panel.ariaBusy = false)),
  );
  drawMarks();
});

figure.explore((event) => chooseClicked(figure.idAt(event), event));
watch(["tab", "storey", "contents"], () => state.tab === "plan" && fetchPlan());
watch(["goal", "answer"], drawMarks);
