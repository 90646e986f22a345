// Draws the scene as points with WebGL, while the camera moves. Lengths are from the scene's middle, in its radius.

import { dot, frameOf, sum } from "./orbit.js";

const STRIDE = 24; // bytes of a point, as POINT in points.py lays them out
const [HIDDEN, CHOSEN] = [1, 2];

const VERTEX_SHADER = `#version 300 es
layout(location = 0) in vec3 position;
layout(location = 1) in float size;
layout(location = 2) in float id;
layout(location = 3) in vec3 colour;
layout(location = 4) in vec3 inward;
uniform mat3 axes;
uniform vec3 eye, up;
uniform vec2 focal;
uniform float height, near, lid, grazing, shade;
uniform highp usampler2D roles;
out vec3 tint;
void main() {
  uint role = texelFetch(roles, ivec2(int(id) & 255, int(id) >> 8), 0).r;
  bool isInTheWay = dot(position, up) > lid || dot(normalize(eye - position), inward) < -grazing;
  bool isGone = role != ${CHOSEN}u && (role == ${HIDDEN}u || isInTheWay);
  vec3 seen = (position - eye) * axes;
  gl_Position = isGone ? vec4(2, 2, 2, 1) : vec4(seen.xy * focal * vec2(1, -1), seen.z - 2. * near, seen.z);
  gl_PointSize = max(1., 1.3 * size * focal.y * height / 2. / seen.z); // wider than a voxel, to close the gaps
  tint = role == ${CHOSEN}u ? colour : colour * shade;
}`;
const FRAGMENT_SHADER = `#version 300 es
precision mediump float;
in vec3 tint;
out vec4 pixel;
void main() { pixel = vec4(tint, 1); }`;

export class Points {
  #canvas;
  #gl;
  #program;
  #count = 0;
  #shade = 1;

  constructor(canvas) {
    this.#canvas = canvas;
    const gl = (this.#gl = canvas.getContext("webgl2", { antialias: false }));
    if (!gl) return;
    this.#program = gl.createProgram();
    for (const [kind, source] of [
      [gl.VERTEX_SHADER, VERTEX_SHADER],
      [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
    ]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.#program, shader);
    }
    gl.linkProgram(this.#program);
    gl.useProgram(this.#program);
    gl.enable(gl.DEPTH_TEST);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    const fields = [
      [3, gl.FLOAT, false, 0],
      [1, gl.HALF_FLOAT, false, 12],
      [1, gl.UNSIGNED_SHORT, false, 14],
      [3, gl.UNSIGNED_BYTE, true, 16],
      [3, gl.BYTE, true, 20],
    ];
    fields.forEach(([count, type, isNormalised, offset], location) => {
      gl.enableVertexAttribArray(location);
      gl.vertexAttribPointer(location, count, type, isNormalised, STRIDE, offset);
    });
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    this.mark([], []);
  }

  /** False in a browser without WebGL, or one that has taken it back. */
  get works() {
    return Boolean(this.#gl) && !this.#gl.isContextLost();
  }

  get isReady() {
    return this.works && this.#count > 0;
  }

  load(buffer) {
    this.#gl.bufferData(this.#gl.ARRAY_BUFFER, buffer, this.#gl.STATIC_DRAW);
    this.#count = buffer.byteLength / STRIDE;
  }

  mark(chosen, hidden) {
    if (!this.works) return;
    const [gl, roles] = [this.#gl, new Uint8Array(256 * 256)];
    for (const id of hidden) roles[id] = HIDDEN;
    for (const id of chosen) roles[id] = CHOSEN;
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.R8UI, 256, 256, 0, gl.RED_INTEGER, gl.UNSIGNED_BYTE, roles);
    this.#shade = chosen.length ? 0.7 : 1;
  }

  /** Draws from a pose, and cuts away as `Cutaway.in_the_way` does. */
  draw(space, pose, storey, cutAway) {
    const [gl, canvas, up] = [this.#gl, this.#canvas, space.axes[2]];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const { axes, distance } = frameOf(space, pose);
    const lid = space.lids[storey];
    const isOpen = cutAway && lid !== null && dot(pose.eye, up) > lid;
    const at = (name) => gl.getUniformLocation(this.#program, name);
    gl.uniformMatrix3fv(at("axes"), false, axes.flat());
    gl.uniform3fv(at("eye"), sum([1 / space.radius, pose.eye], [-1 / space.radius, space.middle]));
    gl.uniform3fv(at("up"), up);
    gl.uniform2f(at("focal"), height / width / space.halfField, 1 / space.halfField);
    gl.uniform1f(at("height"), height);
    gl.uniform1f(at("near"), distance / space.radius / 100);
    gl.uniform1f(at("lid"), isOpen ? (lid - dot(space.middle, up)) / space.radius : 1e30);
    gl.uniform1f(at("grazing"), cutAway ? space.grazing : 2);
    gl.uniform1f(at("shade"), this.#shade);
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.drawArrays(gl.POINTS, 0, this.#count);
  }
}
