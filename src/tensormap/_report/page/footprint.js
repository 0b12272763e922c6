// Footprints as sorted, disjoint runs of bytes: [start, end, start, end, …].

const MAX_RUNS = 100_000;

/** A view's runs. If they are too many, the finest gaps are filled and `exact` is false. */
function footprint(view) {
  let start = view.offset;
  const axes = [];
  view.shape.forEach((size, axis) => {
    const stride = view.strides[axis];
    if (stride < 0) start += stride * (size - 1);
    if (size > 1 && stride) axes.push({ size, stride: Math.abs(stride) });
  });
  axes.sort((a, b) => a.stride - b.stride);
  const runCount = () => axes.reduce((product, axis) => product * axis.size, 1);
  let [length, exact] = [view.itemsize, true];
  while (axes.length && (axes[0].stride <= length || runCount() > MAX_RUNS)) {
    const { size, stride } = axes.shift();
    exact &&= stride <= length;
    length += stride * (size - 1);
  }
  const starts = new Float64Array(runCount()).fill(start);
  let filled = 1;
  for (const { size, stride } of axes) {
    for (let i = filled; i < filled * size; i++) starts[i] = starts[i - filled] + stride;
    filled *= size;
  }
  const runs = [];
  for (const first of starts.sort()) append(runs, first, first + length);
  return { runs, exact };
}

/** Add a run that starts no earlier than the last one does. */
function append(runs, start, end) {
  if (start <= runs.at(-1)) runs[runs.length - 1] = Math.max(runs.at(-1), end);
  else runs.push(start, end);
}

function unite(a, b) {
  const runs = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (j === b.length || a[i] < b[j]) append(runs, a[i++], a[i++]);
    else append(runs, b[j++], b[j++]);
  }
  return runs;
}

function intersect(a, b) {
  const shared = [];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    const [start, end] = [Math.max(a[i], b[j]), Math.min(a[i + 1], b[j + 1])];
    if (start < end) shared.push(start, end);
    if (a[i + 1] < b[j + 1]) i += 2;
    else j += 2;
  }
  return shared;
}

function byteCount(runs) {
  let total = 0;
  for (let i = 0; i < runs.length; i += 2) total += runs[i + 1] - runs[i];
  return total;
}

const footprints = new Map(); // of the views in the panel, by row

function footprintOf(view) {
  if (!footprints.has(view.row)) footprints.set(view.row, footprint(view));
  return footprints.get(view.row);
}

/** The pairs of views that conflict, each with the runs that they share. */
function conflicts(earlierViews, laterViews) {
  return earlierViews
    .flatMap((a) => laterViews.filter((b) => mayConflict(a, b)).map((b) => ({ a, b })))
    .map(({ a, b }) => ({ a, b, shared: intersect(footprintOf(a).runs, footprintOf(b).runs) }))
    .filter(({ shared }) => shared.length);
}

/** An array with its layout, and its axes from the slowest to the fastest. */
function arrayAt(row) {
  const array = { ...data.arrays[row], ...layoutAt(data.arrays[row].layout) };
  const { shape, strides } = array;
  array.axes = [...shape.keys()].sort((a, b) => strides[b] - strides[a] || shape[b] - shape[a]);
  return array;
}

/** The index of the element that holds a byte. */
function indexAt(array, byte) {
  const index = [];
  let rest = byte - array.origin;
  for (const axis of array.axes) {
    index[axis] = Math.floor(rest / array.strides[axis]);
    rest -= index[axis] * array.strides[axis];
  }
  return index;
}

/** A view as a slice of its array, such as "[0:64, 3]", or by its shape if it is no slice. */
function describeView(view) {
  const array = arrayAt(view.array);
  const byShape = `shape (${view.shape.join(", ")})`;
  if (view.itemsize !== array.itemsize || (view.offset - array.origin) % array.itemsize) return byShape;
  const first = indexAt(array, view.offset);
  const parts = first.map(String);
  for (const [own, size] of view.shape.entries()) {
    const stride = view.strides[own];
    if (size === 1 || stride === 0) continue;
    const axis = array.axes.find((a) => array.shape[a] > 1 && stride % array.strides[a] === 0);
    const step = stride / array.strides[axis];
    const last = first[axis] + step * (size - 1);
    if (!(last >= 0 && last < array.shape[axis]) || parts[axis].includes(":")) return byShape;
    const stop = last + Math.sign(step);
    const range = `${first[axis]}:${stop < 0 ? "" : stop}${step === 1 ? "" : `:${step}`}`;
    parts[axis] = size === array.shape[axis] && step === 1 ? ":" : range;
  }
  return `[${parts.join(", ")}]`;
}
