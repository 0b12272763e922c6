// Pictures of footprints on an array: the whole of it, and a close-up that is exact and can be moved.
// A scene is { array, layers, parts }. A layer is { paint, views }, or { paint, pairs } of views that
// the solver found to overlap, which is painted where both of a pair are.

const CLOSE_UP = { side: 14n, pixels: 140 };
const LEAST_CELL = 4; // pixels, for an exact picture
const MOST_CUTS = 40;
const PATTERNS = {
  hatched: "M-1 9L9 -1M-1 1L1 -1M7 9L9 7", // what lies below still shows
  even: "M0 1h2m2 0h2M2 3h2m2 0h2M0 5h2m2 0h2M2 7h2m2 0h2",
  odd: "M2 1h2m2 0h2M0 3h2m2 0h2M2 5h2m2 0h2M0 7h2m2 0h2",
};

function pattern(context, colour, name) {
  const tile = element("canvas", { width: 8, height: 8 }).getContext("2d");
  tile.strokeStyle = colour;
  tile.lineWidth = name === "hatched" ? 1.5 : 2;
  tile.stroke(new Path2D(PATTERNS[name]));
  return context.createPattern(tile.canvas, "repeat");
}

/** A paint is a colour of the style sheet, maybe "hatched". Views with unseen gaps are chequered. */
function fillStyle(context, paint, sparse) {
  const [name, hatched] = paint.split(" ");
  if (!hatched && !sparse) return themeColour(name);
  return pattern(context, themeColour(name), hatched ?? (["read", "earlier"].includes(name) ? "even" : "odd"));
}

function masksOf(layer, raster) {
  if (layer.views) return layer.views.map(raster.draw);
  const drawn = new Map([...new Set(layer.pairs.flat())].map((view) => [view, raster.draw(view)]));
  return layer.pairs.map((pair) => {
    const [a, b] = pair.map((view) => drawn.get(view));
    return { cells: a.cells.map((cell, i) => cell & b.cells[i]), sparse: a.sparse || b.sparse };
  });
}

const knownCuts = new Map(); // by the array's row

/** The rows and the columns at which the program's writes begin, if they are few: its tiles. */
function cutsOf(array) {
  if (!knownCuts.has(array.row)) {
    const cuts = [new Set(), new Set()];
    data.arguments.array.forEach((row, i) => {
      if (row !== array.row || data.roles[data.arguments.role[i]][1] === "In") return;
      if (cuts.every((cut) => cut.size > MOST_CUTS)) return;
      cellAt(array, BigInt(data.views.offset[data.arguments.view[i]])).forEach((at, axis) => cuts[axis].add(at));
    });
    knownCuts.set(array.row, cuts.map((cut) => (cut.size <= MOST_CUTS ? [...cut] : [])));
  }
  return knownCuts.get(array.row);
}

/** One box of a scene on a canvas. Its `width` and `height` are along the grid's columns and rows. */
class Plot {
  constructor(scene, box, room) {
    const sizes = [box.columns, box.rows].map(Number);
    const scale = Math.min(room / Math.max(...sizes), 28);
    [this.width, this.height] = sizes.map((n) => Math.round(Math.max(n * scale, Math.min(n * 24, 60, room))));
    const exact = this.width / sizes[0] >= LEAST_CELL * scene.parts && this.height / sizes[1] >= LEAST_CELL;
    Object.assign(this, { scene, box, exact });
    this.shown = this.turned(this.width, this.height);
    this.canvas = element("canvas", { role: "img", "aria-label": "Footprints", style: `width:${this.shown[0]}px` });
    this.caption = note();
    this.canvas.onpointermove = (event) => {
      const [row, column] = this.cellUnder(event);
      const { origin, pitch, itemsize } = scene.array;
      if (this.exact) this.canvas.title = `[${indexAt(scene.array, origin + row * pitch + column * itemsize).join(", ")}]`;
    };
  }

  /** From the grid's directions to the screen's, or back. */
  turned(across, down) {
    return this.scene.array.transposed ? [down, across] : [across, down];
  }

  x(column) {
    return Math.round((Number(column - this.box.left) * this.width) / Number(this.box.columns));
  }

  y(row) {
    return Math.round((Number(row - this.box.top) * this.height) / Number(this.box.rows));
  }

  cellUnder({ offsetX, offsetY }) {
    const [x, y] = this.turned(offsetX, offsetY);
    const along = (pixel, pixels, cells) => (BigInt(clamp(Math.floor(pixel), 0, pixels - 1)) * cells) / BigInt(pixels);
    return [this.box.top + along(y, this.height, this.box.rows), this.box.left + along(x, this.width, this.box.columns)];
  }

  /** Draw the box, with the place of the next one outlined on it. */
  draw(next) {
    const { scene, box, width, height } = this;
    const context = sharpContext(this.canvas, ...this.shown);
    if (scene.array.transposed) context.transform(0, 1, 1, 0, 0, 0);
    context.fillStyle = themeColour("well");
    context.fillRect(0, 0, width, height);
    if (!this.exact) this.rule(context, ...cutsOf(scene.array));
    const raster = this.exact ? exactRaster(scene.array, box, scene.parts) : coarseRaster(scene.array, box, width, height);
    this.sparse = false;
    for (const layer of scene.layers) {
      for (const mask of masksOf(layer, raster)) this.paint(context, raster, mask, layer.paint);
    }
    const each = (first, size) => Array.from({ length: Number(size) }, (_, i) => first + BigInt(i));
    if (this.exact && width / Number(box.columns) >= 6) this.rule(context, each(box.top, box.rows), each(box.left, box.columns));
    if (next) {
      context.strokeStyle = themeColour("ink");
      const [x0, y0] = [Math.max(this.x(next.left) - 3, 0), Math.max(this.y(next.top) - 3, 0)];
      const [x1, y1] = [Math.min(this.x(next.left + next.columns) + 3, width), Math.min(this.y(next.top + next.rows) + 3, height)];
      context.strokeRect(x0 + 0.5, y0 + 0.5, x1 - x0 - 1, y1 - y0 - 1);
    }
    this.caption.textContent = boxCaption(scene.array, box, this.exact);
  }

  rule(context, rows, columns) {
    context.fillStyle = themeColour("card");
    for (const row of rows) if (this.y(row) > 0) context.fillRect(0, this.y(row), this.width, 1);
    for (const column of columns) if (this.x(column) > 0) context.fillRect(this.x(column), 0, 1, this.height);
  }

  paint(context, { width, height, exact }, { cells, sparse }, paint) {
    const edge = (cell, cellCount, pixels) => Math.round((cell * pixels) / cellCount);
    const rectangles = [];
    for (let start = cells.indexOf(1); start >= 0; ) {
      const row = Math.floor(start / width);
      let end = start + 1;
      while (end < (row + 1) * width && cells[end]) end++;
      const [x0, x1] = [start, end].map((cell) => edge(cell - row * width, width, this.width));
      const [y0, y1] = [row, row + 1].map((cell) => edge(cell, height, this.height));
      rectangles.push([x0, y0, x1 - x0, y1 - y0]);
      start = cells.indexOf(1, end);
    }
    // A line one pixel thick would vanish, and in a pattern all the more.
    const rows = new Set(rectangles.map(([, y]) => y)).size;
    const thin = !exact && (rows < 4 || rectangles.reduce((area, [, , across]) => area + across, 0) < 4 * rows);
    context.fillStyle = thin ? themeColour(paint.split(" ")[0]) : fillStyle(context, paint, sparse);
    for (const [x, y, across, down] of rectangles) {
      if (!thin) context.fillRect(x, y, across, down);
      else context.fillRect(Math.min(x, this.width - 2), Math.min(y, this.height - 2), Math.max(across, 2), 2);
    }
    this.sparse ||= sparse;
  }
}

function boxCaption(array, box, exact) {
  if (box.rows === array.rows && box.columns === array.columns) return "whole array";
  const word = exact ? "close-up" : "part";
  if (array.shape.length > 2) {
    return `${word} from [${indexAt(array, array.origin + box.top * array.pitch + box.left * array.itemsize).join(", ")}]`;
  }
  const ranges = [`${box.top}:${box.top + box.rows}`, `${box.left}:${box.left + box.columns}`];
  if (array.shape.length === 1) return `${word} [${ranges[1]}]`;
  if (array.shape[1] === 1n) return `${word} [${ranges[1]}, 0]`;
  return `${word} [${(array.transposed ? ranges.reverse() : ranges).join(", ")}]`;
}

/** A square box with its corner here, or as near as the array allows. */
function boxAt(array, top, left, side) {
  const [rows, columns] = [array.rows, array.columns].map((size) => clampBig(side, 1n, size));
  return { top: clampBig(top, 0n, array.rows - rows), left: clampBig(left, 0n, array.columns - columns), rows, columns };
}

/** Plots that end with an exact one around the byte `focus`. A click or an arrow key moves that one. */
function plotsOf(scene, views, focus, room) {
  const { array } = scene;
  const whole = { top: 0n, left: 0n, rows: array.rows, columns: array.columns };
  const alone = new Plot(scene, whole, room);
  if (alone.exact) return [alone];
  const [beside, small] = array.rows > 1n ? [Math.max(room - CLOSE_UP.pixels - 12, 110), CLOSE_UP.pixels] : [room, room];
  const plots = [new Plot(scene, whole, beside)];
  const used = boxAround(array, views);
  const side = (7n * (used.rows > used.columns ? used.rows : used.columns)) / 5n;
  if (side > 2n * CLOSE_UP.side && (12n * side < array.rows || 12n * side < array.columns)) {
    plots.push(new Plot(scene, boxAt(array, used.top + (used.rows - side) / 2n, used.left + (used.columns - side) / 2n, side), small));
  }
  const around = ([row, column]) => boxAt(array, row - 5n, column - 5n, CLOSE_UP.side);
  const close = new Plot(scene, around(cellAt(array, focus)), small);
  close.exact = true;
  const move = (box) => {
    close.box = box;
    drawPlots([...plots, close]);
  };
  for (const plot of [...plots, close]) plot.canvas.onclick = (event) => move(around(plot.cellUnder(event)));
  fill(close.canvas, { tabindex: 0, class: "close-up", "aria-label": "Close-up of the footprints. The arrow keys move it." }, []);
  const nudge = (step) => () => {
    const [across, down] = close.turned(...step).map((way) => 4n * BigInt(way));
    move(boxAt(array, close.box.top + down, close.box.left + across, CLOSE_UP.side));
  };
  onKeys(close.canvas, Object.fromEntries(Object.entries(ARROWS).map(([key, step]) => [key, nudge(step)])));
  return [...plots, close];
}

const drawPlots = (plots) => plots.forEach((plot, i) => plot.draw(plots[i + 1]?.box));
const keyItem = (paint, ...text) => element("li", {}, paint && element("i", { class: `swatch ${paint}` }), text);

/**
 * A figure of arguments on the last one's array. `entries` are { argument, label, paint }, and `shared`,
 * which is drawn on top, is { pairs, label, paint }, with pairs as `pairsBetween` gives them.
 */
function figure(entries, shared, room) {
  const array = arrayAt(entries.at(-1).argument.array);
  const title = (kind) => element("b", {}, `${kind} ${arrayNumbers.get(array.row)} `);
  if (array.isObject) {
    const uses = entries.map(({ label, paint }) => keyItem(paint, userText(label)));
    return element("figure", {}, title("Object"), note("tracked by identity"), element("ul", { class: "key" }, uses));
  }
  const known = new Map();
  const viewOf = ({ view }) => known.get(view) ?? known.set(view, viewAt(view)).get(view);
  const drawn = entries.filter(({ argument }) => onSameArray(argument, entries.at(-1).argument));
  const pairs = shared.pairs.filter(({ a, b, verdict }) => verdict === "overlap" && onSameArray(a, b));
  const layers = drawn.map(({ argument, paint }) => ({ paint, views: [viewOf(argument)] }));
  const views = layers.map((layer) => layer.views[0]);
  layers.push({ paint: shared.paint, pairs: pairs.map(({ a, b }) => [viewOf(a), viewOf(b)]) });
  const witness = pairs.find((pair) => pair.elements);
  const focus = witness ? byteOf(viewOf(witness.b), witness.elements[1]) : views.at(-1).start;
  const plots = plotsOf({ array, layers, parts: partsOf(array, [...known.values()]) }, views, focus, room);
  drawPlots(plots);

  const slice = (entry) => drawn.includes(entry) && element("code", {}, describeView(viewOf(entry.argument), array));
  const key = entries.map((entry) => keyItem(entry.paint, userText(entry.label), " ", slice(entry)));
  if (shared.label) key.push(keyItem(pairs.length > 0 && shared.paint, userText(shared.label)));
  if (plots.some((plot) => plot.sparse)) key.push(keyItem(null, "Chequered: has gaps, as the close-up shows."));
  const size = `${array.shape.map(number).join(" × ") || "one"} ${array.dtype ?? "bytes"}`;
  return element(
    "figure",
    {},
    title(array.dtype ? "Array" : "Region"),
    note(size, array.inferred && ", as its views imply"),
    element("ul", { class: "key" }, key),
    element("div", { class: "plots" }, plots.map((plot) => element("div", {}, plot.canvas, plot.caption))),
  );
}
