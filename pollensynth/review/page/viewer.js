// A photo or a slide with its boxes: zoom, pan, focus, and add or move a box.

import { call } from "./count.js";

const HANDLE_PX = 7, CLICK_PX = 4, GRAIN_PX = 130, MOST_ZOOM = 16, KEPT_TILES = 300;
const CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]; // places in a box

const holds = ([x0, y0, x1, y1], [x, y]) => x0 <= x && x <= x1 && y0 <= y && y <= y1;
const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
const middle = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];
const upright = ([x0, y0, x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

async function fetchFrame(asked) {
  const frame = await call("frame", asked);
  return { ...frame, places: new Map(frame.ids.map((id, place) => [id, place])) };
}

export class Viewer {
  frame = null;
  current = null; // an id
  plane = 0;
  zoom = 1; // of the screen's pixels for one of the frame's
  centre = [0, 0];
  hidesBoxes = false;
  hidesLabels = false;
  #tiles = new Map();
  #drag = null;
  #request = 0;
  #isDue = false;

  constructor(canvas, count, handlers) {
    Object.assign(this, { canvas, count }, handlers);
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 12 : 400)), this.#point(event));
    }, { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("pointerup", (event) => this.#release(event));
    canvas.addEventListener("pointercancel", () => (this.#drag = null));
  }

  async #load(asked) {
    const request = ++this.#request, frame = await fetchFrame(asked);
    if (request !== this.#request) return false;
    this.frame = frame;
    return true;
  }

  async showGrain(id) {
    this.current = id;
    if (this.frame?.places.has(id)) this.#request++;
    else if (!(await this.#load({ id }))) return;
    const place = this.frame.places.get(id), box = this.frame.boxes[place];
    if (!box) return this.fit();
    this.centre = middle(box);
    this.zoom = Math.min(MOST_ZOOM / 4, Math.min(GRAIN_PX, this.canvas.clientWidth / 4) / Math.sqrt(area(box)));
    this.focus(this.frame.planes[place]);
  }

  async showFrame(number) {
    if (!(await this.#load({ frame: number }))) return;
    this.plane = Math.floor(this.frame.depth / 2);
    this.fit();
  }

  async reload() {
    const shown = this.frame, frame = shown && (await fetchFrame({ frame: shown.frame }));
    if (!frame || this.frame?.frame !== frame.frame) return;
    this.frame = frame;
    this.draw();
  }

  get #wholeZoom() {
    const [width, height] = this.frame.size;
    return Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  fit() {
    if (!this.frame) return;
    this.zoom = this.#wholeZoom;
    this.centre = this.frame.size.map((side) => side / 2);
    this.focus(this.plane);
  }

  focus(plane) {
    if (!this.frame) return;
    this.plane = Math.max(0, Math.min(plane, this.frame.depth - 1));
    this.onView();
    this.draw();
  }

  zoomBy(factor, fixed = this.centre) {
    if (!this.frame) return;
    const zoom = Math.max(Math.min(this.#wholeZoom / 2, this.zoom), Math.min(this.zoom * factor, MOST_ZOOM));
    this.centre = this.centre.map((each, axis) => fixed[axis] + ((each - fixed[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.draw();
  }

  #point({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = this.canvas;
    return [offsetX - clientWidth / 2, offsetY - clientHeight / 2].map((each, axis) => this.centre[axis] + each / this.zoom);
  }

  #onScreen(box) {
    const halves = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    return box.map((each, place) => (each - this.centre[place % 2]) * this.zoom + halves[place % 2]);
  }

  get #currentBox() { return this.frame.boxes[this.frame.places.get(this.current)]; }

  // The smallest box there. A near miss counts only near its middle, where a click means that very object.
  #idAt(point, isOut) {
    const { ids, boxes } = this.frame;
    const isNear = (box) => Math.hypot(...middle(box).map((each, axis) => each - point[axis])) < Math.sqrt(area(box)) / 4;
    const places = [...ids.keys()].filter(
      (n) => holds(boxes[n], point) && this.count.isOut(ids[n]) === isOut && (!isOut || isNear(boxes[n])));
    return ids[places.sort((a, b) => area(boxes[a]) - area(boxes[b]))[0]];
  }

  #grip(point) {
    const box = this.#currentBox;
    if (!box || this.hidesBoxes) return null;
    const reach = Math.min(HANDLE_PX / this.zoom, Math.sqrt(area(box)) / 3);
    const corner = CORNERS.find(([x, y]) => Math.max(Math.abs(box[x] - point[0]), Math.abs(box[y] - point[1])) < reach);
    return corner ?? (holds(box, point) ? [0, 1, 2, 3] : null);
  }

  #press(event) {
    if (!this.frame || this.frame.missing || event.button) return;
    const point = this.#point(event), sides = event.shiftKey ? [2, 3] : this.#grip(point);
    const from = event.shiftKey ? [...point, ...point] : this.#currentBox;
    this.#drag = { start: [event.offsetX, event.offsetY], centre: this.centre, sides, from, isNew: event.shiftKey };
    this.canvas.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const drag = this.#drag;
    if (!drag) {
      const point = this.#point(event), grip = this.frame && this.#grip(point);
      const isOnGrain = this.frame && this.#idAt(point, false) !== undefined;
      this.canvas.style.cursor = grip ? (grip.length > 2 ? "move" : "nwse-resize") : isOnGrain ? "pointer" : "";
      return;
    }
    const shift = [event.offsetX - drag.start[0], event.offsetY - drag.start[1]];
    if (!(drag.hasMoved ||= Math.hypot(...shift) > CLICK_PX)) return;
    if (drag.sides) drag.box = upright(drag.from.map((each, n) => each + (drag.sides.includes(n) ? shift[n % 2] / this.zoom : 0)));
    else this.centre = drag.centre.map((each, axis) => each - shift[axis] / this.zoom);
    this.draw();
  }

  #release(event) {
    const drag = this.#drag, point = this.#point(event);
    this.#drag = null;
    if (drag?.box && drag.isNew) return this.onAdd(drag.box);
    if (drag?.box) return this.onMove(this.current, drag.box);
    if (!drag || drag.hasMoved || drag.sides || this.hidesBoxes || !holds([0, 0, ...this.frame.size], point)) return;
    const grain = this.#idAt(point, false), nearMiss = this.#idAt(point, true);
    if (grain !== undefined) return this.onPick(grain);
    if (nearMiss !== undefined) return this.onAccept(nearMiss);
    const sizes = this.frame.boxes.filter((_, n) => !this.count.isOut(this.frame.ids[n])).map((box) => Math.sqrt(area(box)));
    const half = (sizes.sort((a, b) => a - b)[sizes.length >> 1] ?? this.frame.grainPx) / 2;
    this.onAdd([point[0] - half, point[1] - half, point[0] + half, point[1] + half]);
  }

  draw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      const { canvas } = this, pen = canvas.getContext("2d");
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      if (!this.frame || this.frame.missing || !canvas.width) return;
      pen.scale(devicePixelRatio, devicePixelRatio);
      this.#drawTiles(pen);
      if (!this.hidesBoxes) this.#drawBoxes(pen);
      this.#drawScale(pen);
    });
  }

  #drawTiles(pen) {
    const { size, tile, frame } = this.frame, coarsest = Math.max(0, Math.ceil(Math.log2(Math.max(...size) / tile)));
    const wanted = Math.min(coarsest, Math.max(0, Math.floor(-Math.log2(this.zoom * devicePixelRatio))));
    const first = this.#point({ offsetX: 0, offsetY: 0 });
    const last = this.#point({ offsetX: this.canvas.clientWidth, offsetY: this.canvas.clientHeight });
    const draw = (plane, level, mayFetch) => {
      const side = tile * 2 ** level, span = (axis) => [Math.max(0, Math.floor(first[axis] / side)), Math.min(last[axis], size[axis]) / side];
      let isWhole = true;
      for (let [row, rows] = span(1); row < rows; row++) {
        for (let [column, columns] = span(0); column < columns; column++) {
          const image = this.#tile(`tiles/${frame}/${plane}/${level}/${column}/${row}`, mayFetch);
          const corners = [column, row, column + 1, row + 1].map((each, n) => Math.min(each * side, size[n % 2]));
          const [x0, y0, x1, y1] = this.#onScreen(corners).map(Math.round);
          if (image?.complete && image.naturalWidth) pen.drawImage(image, x0, y0, x1 - x0, y1 - y0);
          else isWhole = false;
        }
      }
      return isWhole;
    };
    // What is at hand stands in while tiles are on their way, so that neither zooming nor focusing flickers.
    for (let level = coarsest; level > wanted; level--) draw(this.plane, level, false);
    if (this.lastWholePlane < this.frame.depth) draw(this.lastWholePlane, wanted, false);
    if (draw(this.plane, wanted, true)) this.lastWholePlane = this.plane;
  }

  #tile(address, mayFetch) {
    let image = this.#tiles.get(address);
    if (!image && mayFetch) image = Object.assign(new Image(), { onload: () => this.draw(), src: address });
    this.#tiles.delete(address);
    if (image) this.#tiles.set(address, image);
    if (this.#tiles.size > KEPT_TILES) this.#tiles.delete(this.#tiles.keys().next().value);
    return image;
  }

  #drawBoxes(pen) {
    const { count, canvas } = this, dragged = this.#drag?.box;
    this.frame.ids.forEach((id, place) => {
      if (id === this.current || count.isOut(id) || (this.hidesLabels && !count.isInside(id))) return;
      const [x0, y0, x1, y1] = this.#onScreen(this.frame.boxes[place]);
      if (x1 < 0 || y1 < 0 || x0 > canvas.clientWidth || y0 > canvas.clientHeight) return;
      pen.strokeStyle = this.hidesLabels || !count.isInside(id) ? "#999" : count.classOf(id).colour;
      pen.lineWidth = count.isVerified(id) ? 3 : 1.5;
      pen.strokeRect(x0, y0, Math.max(x1 - x0, 2), Math.max(y1 - y0, 2));
    });
    const box = dragged ?? this.#currentBox;
    if (!box) return;
    const corners = this.#onScreen(box), [x0, y0, x1, y1] = corners;
    for (const [colour, width] of [["#000", 4], ["#ffe600", 2]]) {
      Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
      pen.strokeRect(x0, y0, x1 - x0, y1 - y0);
      for (const [x, y] of CORNERS) pen.fillRect(corners[x] - width / 2 - 3, corners[y] - width / 2 - 3, width + 6, width + 6);
    }
    if (this.hidesLabels || dragged) return;
    const note = count.isInside(this.current) ? "" : " (not counted: cut by the edge, or in another photo)";
    this.#write(pen, count.caption(this.current) + note, x0, y0 - 8);
  }

  #drawScale(pen) {
    if (!this.frame.umPerPx) return;
    const perPx = this.frame.umPerPx / this.zoom, power = 10 ** Math.floor(Math.log10(120 * perPx));
    const um = power * [5, 2, 1].find((each) => each * power <= 120 * perPx), y = this.canvas.clientHeight - 12;
    this.#write(pen, `${um.toLocaleString("en")} µm`, 12, y - 4);
    pen.fillRect(12, y, um / perPx, 4);
  }

  #write(pen, text, x, y) {
    pen.font = "12px system-ui";
    pen.fillStyle = "#000b";
    pen.fillRect(x, y - 15, pen.measureText(text).width + 8, 17);
    pen.fillStyle = "#fff";
    pen.fillText(text, x + 4, y - 2);
  }
}
