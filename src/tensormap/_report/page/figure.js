// Pictures of footprints on an array, which is folded into a grid of rows and columns.
// A box is [top, bottom, left, right) in elements; a layer is { runs, colour, around: a box }.

const PLOT = { wide: 340, narrow: 164, short: 190 };
const CLOSE_UP = 14; // elements a side

/** Split the axes into rows and columns, so that the picture is as square as it can be. */
function gridOf(array) {
  const size = array.shape.reduce((a, b) => a * b, 1);
  const axes = array.axes.filter((axis) => array.shape[axis] > 1);
  const squareness = (columns) => Math.abs(Math.log(size / columns ** 2));
  const choices = axes.slice(0, -1).map((axis) => array.strides[axis] / array.itemsize);
  const columns = choices.sort((a, b) => squareness(a) - squareness(b))[0] ?? size;
  const transposed = axes.length === 2 && axes[0] > axes[1]; // Fortran order
  const whole = transposed ? [0, columns, 0, size / columns] : [0, size / columns, 0, columns];
  return { array, columns, transposed, whole, plain: array.shape.length <= 2 };
}

/** Call `visit(top, bottom, left, right)` on boxes that together make up the runs. */
function eachBox({ array, columns, transposed }, runs, visit) {
  const box = transposed ? (a, b, c, d) => visit(c, d, a, b) : visit;
  for (let i = 0; i < runs.length; i += 2) {
    const first = Math.floor((runs[i] - array.origin) / array.itemsize);
    const last = Math.ceil((runs[i + 1] - array.origin) / array.itemsize) - 1;
    const [top, bottom] = [Math.floor(first / columns), Math.floor(last / columns)];
    const [left, right] = [first - top * columns, last - bottom * columns + 1];
    box(top, top + 1, left, top === bottom ? right : columns);
    if (bottom > top + 1) box(top + 1, bottom, 0, columns);
    if (bottom > top) box(bottom, bottom + 1, 0, right);
  }
}

function widen(around, box) {
  for (let i = 0; i < 4; i++) around[i] = (i % 2 ? Math.max : Math.min)(around[i], box[i]);
  return around;
}

function boxAround(grid, runs) {
  const around = [Infinity, 0, Infinity, 0];
  eachBox(grid, runs, (...box) => widen(around, box));
  return around;
}

/** The whole array, and a close-up when the footprints or their shared part are too small to see. */
function boxesToShow(grid, layers) {
  const [, rows, , columns] = grid.whole;
  const within = (start, size, limit) => {
    const first = clamp(Math.floor(start), 0, Math.max(limit - size, 0));
    return [first, Math.min(first + size, limit)];
  };
  const boxAt = (top, height, left, width) => [...within(top, height, rows), ...within(left, width, columns)];
  const shown = [grid.whole];
  const [top, bottom, left, right] = layers.map((layer) => [...layer.around]).reduce(widen);
  const side = Math.max(Math.ceil(1.4 * Math.max(bottom - top, right - left)), CLOSE_UP);
  if (6 * side < Math.max(rows, columns)) {
    shown.push(boxAt((top + bottom - side) / 2, side, (left + right - side) / 2, side));
  }
  // Runs that are finer than a pixel look like a solid block, or like nothing.
  const [t, b, l, r] = shown.at(-1);
  const fine = Math.max(b - t, r - l) / 60;
  const focus = layers.findLast((layer) => {
    const [t, b, l, r] = layer.around;
    // The hatching unites several views, and its gaps are those between them.
    const gaps = layer.colour !== "hatched" && byteCount(layer.runs) < 0.75 * (b - t) * (r - l) * grid.array.itemsize;
    return fine > 1 && (gaps || (rows > 1 && b - t < fine) || (columns > 1 && r - l < fine));
  });
  if (focus) {
    const [row, , column] = boxAround(grid, focus.runs.slice(0, 2));
    shown.push(boxAt(row - CLOSE_UP / 3, CLOSE_UP, column - CLOSE_UP / 3, CLOSE_UP));
  }
  return shown;
}

/** Stripes in the shared colour, through which a read or a write still shows. */
function hatching(context) {
  const tile = element("canvas", { width: 8, height: 8 }).getContext("2d");
  tile.strokeStyle = themeColour("shared");
  tile.lineWidth = 1.3;
  tile.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
  return context.createPattern(tile.canvas, "repeat");
}

const MOST_CUTS = 40;
const knownCuts = new Map(); // by the array's row

/** The rows and the columns at which the program's writes begin, if they are few: its tiles. */
function cutsOf(grid, row) {
  if (!knownCuts.has(row)) {
    const cuts = [new Set(), new Set()];
    data.views.array.forEach((array, view) => {
      if (array !== row || data.roles[data.views.role[view]][1] === "In") return;
      const start = data.views.offset[view];
      eachBox(grid, [start, start + 1], (top, _, left) => (cuts[0].add(top), cuts[1].add(left)));
    });
    knownCuts.set(row, cuts.map((cut) => (cut.size <= MOST_CUTS ? [...cut] : [])));
  }
  return knownCuts.get(row);
}

/** Draw one box of the grid, with the next close-up's place outlined on it. */
function plot(grid, layers, [top, bottom, left, right], next, [across, down]) {
  const [rows, columns] = [bottom - top, right - left];
  const scale = Math.min(across / columns, down / rows, 28);
  const [width, height] = [columns, rows].map((n) => Math.round(Math.max(n * scale, Math.min(n * 24, 60))));
  const x = (column) => Math.round(((column - left) * width) / columns);
  const y = (row) => Math.round(((row - top) * height) / rows);
  const canvas = element("canvas", { role: "img", "aria-label": "Footprints", style: `width:${width}px` });
  const context = sharpContext(canvas, width, height);
  context.fillStyle = themeColour("well");
  context.fillRect(0, 0, width, height);
  const rule = (rowLines, columnLines) => {
    context.fillStyle = themeColour("card");
    for (const row of rowLines) if (y(row) > 0) context.fillRect(0, y(row), width, 1);
    for (const column of columnLines) if (x(column) > 0) context.fillRect(x(column), 0, 1, height);
  };
  rule(...grid.cuts);
  for (const { runs, colour, around } of layers) {
    const thin = Math.min(y(around[1]) - y(around[0]), x(around[3]) - x(around[2])) < 6;
    context.fillStyle = colour !== "hatched" ? themeColour(colour) : thin ? themeColour("shared") : hatching(context);
    const least = thin ? 2 : 1;
    const drawn = new Set(); // thousands of runs can fall on the same pixels
    eachBox(grid, runs, (t, b, l, r) => {
      if (b <= top || t >= bottom || r <= left || l >= right) return;
      const [x0, y0] = [clamp(x(l), 0, width - least), clamp(y(t), 0, height - least)];
      const [w, h] = [clamp(x(r) - x0, least, width), clamp(y(b) - y0, least, height)];
      const key = ((x0 * 512 + y0) * 512 + w) * 512 + h;
      if (!drawn.has(key)) context.fillRect(x0, y0, w, h);
      drawn.add(key);
    });
  }
  if (width / columns >= 6 && height / rows >= 6) {
    const each = (first, end) => Array.from({ length: end - first }, (_, i) => first + i);
    rule(each(top, bottom), each(left, right));
  }
  if (next) {
    context.strokeStyle = themeColour("ink");
    const [x0, y0] = [Math.max(x(next[2]) - 3, 0), Math.max(y(next[0]) - 3, 0)];
    const [x1, y1] = [Math.min(x(next[3]) + 3, width), Math.min(y(next[1]) + 3, height)];
    context.strokeRect(x0 + 0.5, y0 + 0.5, x1 - x0 - 1, y1 - y0 - 1);
  }
  return canvas;
}

function boxCaption(grid, box) {
  if (box === grid.whole) return "whole array";
  if (!grid.plain) return "close-up";
  const ranges = [`${box[0]}:${box[1]}`, `${box[2]}:${box[3]}`];
  if (grid.array.shape.length === 1) return `close-up [${ranges[1]}]`;
  return grid.array.shape[1] === 1 ? `close-up [${ranges[1]}, 0]` : `close-up [${ranges.join(", ")}]`;
}

/**
 * A figure of views of one array. `entries` are { view, label, colour }, and `shared`, which is drawn
 * on top, is { runs, label, colour }. `figures` is how many share the panel.
 */
function figure(entries, shared, figures) {
  const row = entries.at(-1).view.array;
  const array = arrayAt(row);
  const keyed = (colour, ...text) => element("li", {}, element("i", { class: `swatch ${colour}` }), text);
  if (array.object) {
    const uses = entries.map(({ label, colour }) => keyed(colour, userText(label)));
    return element("figure", {}, element("b", {}, `Object ${arrayNumbers.get(row)} `), note("tracked by identity"), element("ul", { class: "key" }, uses));
  }
  const grid = gridOf(array);
  grid.cuts = cutsOf(grid, row);
  const layers = [...entries.map(({ view, colour }) => ({ runs: footprintOf(view).runs, colour })), shared]
    .filter(({ runs }) => runs.length)
    .map(({ runs, colour }) => ({ runs, colour, around: boxAround(grid, runs) }));
  const boxes = boxesToShow(grid, layers);
  const room = [boxes.length > 1 && grid.whole[1] > 1 ? PLOT.narrow : PLOT.wide, figures > 1 ? PLOT.short : PLOT.wide];
  const plots = boxes.map((box, i) =>
    element("div", {}, plot(grid, layers, box, boxes[i + 1], room), note(boxCaption(grid, box))),
  );
  const key = entries.map(({ view, label, colour }) =>
    keyed(colour, userText(label), " ", element("code", {}, describeView(view))),
  );
  if (shared.runs.length) key.push(keyed(shared.colour, shared.label));
  if (entries.some(({ view }) => !footprintOf(view).exact)) {
    key.push(element("li", {}, "Too fine to draw exactly: the smallest gaps are filled in."));
  }
  const size = `${array.shape.map(number).join(" × ")} ${array.dtype ?? "bytes"}`;
  return element(
    "figure",
    {},
    element("b", {}, `${array.dtype ? "Array" : "Region"} ${arrayNumbers.get(row)} `),
    note(size, array.inferred && ", as its views imply"),
    element("ul", { class: "key" }, key),
    element("div", { class: "plots" }, plots),
  );
}
