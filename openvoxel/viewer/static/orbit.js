// The moves of the camera. A pose is an eye and a target in the world, and `space` is the reply of /viewer/space.

const RADIANS_PER_PIXEL = 0.006;
const STEEPEST = 1.5; // radians from level, short of where the picture would turn over
const NEAREST = 0.002; // in the scene's radius
const FARTHEST = 30;

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
/** The sum of vectors, each given as [weight, vector]. */
export const sum = (...terms) =>
  [0, 1, 2].map((axis) => terms.reduce((total, [k, v]) => total + k * v[axis], 0));
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

function angles(space, { eye, target }) {
  const [x, y, z] = space.axes.map((axis) => dot(axis, sum([1, target], [-1, eye])));
  return {
    bearing: Math.atan2(y, x),
    pitch: Math.atan2(-z, Math.hypot(x, y)),
    distance: Math.hypot(x, y, z),
  };
}

/** The camera's right, down and forward, in the world. */
function axesAt(space, bearing, pitch) {
  const [east, north, up] = space.axes;
  const ahead = sum([Math.cos(bearing), east], [Math.sin(bearing), north]);
  return [
    sum([Math.sin(bearing), east], [-Math.cos(bearing), north]),
    sum([-Math.sin(pitch), ahead], [-Math.cos(pitch), up]),
    sum([Math.cos(pitch), ahead], [-Math.sin(pitch), up]),
  ];
}

function around(space, target, bearing, pitch, distance) {
  return { eye: sum([1, target], [-distance, axesAt(space, bearing, pitch)[2]]), target };
}

export function frameOf(space, pose) {
  const { bearing, pitch, distance } = angles(space, pose);
  return { axes: axesAt(space, bearing, pitch), distance };
}

export function orbited(space, pose, dx, dy) {
  const { bearing, pitch, distance } = angles(space, pose);
  const tilted = clamp(pitch + dy * RADIANS_PER_PIXEL, -STEEPEST, STEEPEST);
  return around(space, pose.target, bearing - dx * RADIANS_PER_PIXEL, tilted, distance);
}

/** Moves so that the target's surroundings slide by x and y, in half heights of the picture. */
export function panned(space, pose, x, y) {
  const { axes, distance } = frameOf(space, pose);
  const shift = sum([x, axes[0]], [y, axes[1]]);
  const moved = (point) => sum([1, point], [-distance * space.halfField, shift]);
  return { eye: moved(pose.eye), target: moved(pose.target) };
}

/** Goes nearer by `factor`, and keeps in place what shows at x and y, in half heights from the middle. */
export function zoomed(space, pose, factor, x, y) {
  const { bearing, pitch, distance } = angles(space, pose);
  const nearer = clamp(distance / factor, NEAREST * space.radius, FARTHEST * space.radius);
  const slide = nearer / distance - 1;
  return around(space, panned(space, pose, x * slide, y * slide).target, bearing, pitch, nearer);
}

/** The pose at a share of the flight from one to another. */
export function between(space, from, to, share) {
  const [a, b] = [angles(space, from), angles(space, to)];
  const turn = Math.atan2(Math.sin(b.bearing - a.bearing), Math.cos(b.bearing - a.bearing));
  const target = sum([1 - share, from.target], [share, to.target]);
  const mixed = (key) => a[key] + share * (b[key] - a[key]);
  return around(space, target, a.bearing + share * turn, mixed("pitch"), mixed("distance"));
}
