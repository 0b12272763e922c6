// One view as a mask over a box of an array's grid. A box is { top, left, rows, columns }, in elements.
// A raster is { width, height, exact, draw(view) }, and `draw` gives { cells, sparse }: a byte for each
// cell, and whether the view has gaps that are finer than a cell.

const MOST_PARTS = 16n; // of an element
const MOST_STEPS = 200_000; // in drawing one view coarsely

/** Whether a view has a byte in [low, high), counted from the start of the copy that `level` repeats. */
function hasByte(view, low, high, level = view.axes.length - 1) {
  if (level < 0) return low < view.length && high > 0n;
  const { stride, size, extent, unit } = view.axes[level];
  if (floorDiv(high - 1n, unit) * unit + view.length <= low) return false;
  const last = clampBig(floorDiv(high - 1n, stride), -1n, size - 1n);
  for (let copy = clampBig(floorDiv(low - extent, stride) + 1n, 0n, size); copy <= last; copy++) {
    if (hasByte(view, low - copy * stride, high - copy * stride, level - 1)) return true;
  }
  return false;
}

/** Into how many parts the views cut an element, as `z.real` cuts a complex number in two. */
function partsOf(array, views) {
  const cuts = views.flatMap((view) => [view.start - array.origin, view.length, ...view.axes.map((axis) => axis.stride)]);
  return Number(clampBig(array.itemsize / cuts.reduce(gcd, array.itemsize), 1n, MOST_PARTS));
}

/** A cell for each part of each element. Its cost depends on the box, and not on the view. */
function exactRaster(array, box, parts) {
  const [width, height] = [Number(box.columns) * parts, Number(box.rows)];
  const edges = Array.from({ length: width + 1 }, (_, x) => (BigInt(x) * array.itemsize) / BigInt(parts));
  const draw = (view) => {
    const cells = new Uint8Array(width * height);
    for (let y = 0; y < height; y++) {
      const row = array.origin + (box.top + BigInt(y)) * array.pitch + box.left * array.itemsize - view.start;
      if (!hasByte(view, row, row + edges[width])) continue;
      for (let x = 0; x < width; x++) cells[y * width + x] = hasByte(view, row + edges[x], row + edges[x + 1]);
    }
    return { cells, sparse: false };
  };
  return { width, height, exact: true, draw };
}

/** A cell for each pixel, which is set if the view has a byte there. */
function coarseRaster(array, box, width, height) {
  const [pitch, rows, left] = [array.pitch, box.rows, box.left * array.itemsize].map(Number);
  const [bytesAcross, rowsDown] = [Number(box.columns * array.itemsize) / width, rows / height]; // of a pixel

  function fillBox(cells, top, bottom, from, to) {
    const [x0, x1] = [Math.floor((from - left) / bytesAcross), Math.ceil((to - left) / bytesAcross)].map((x) => clamp(x, 0, width));
    const end = Math.min(Math.ceil(bottom / rowsDown), height);
    for (let y = Math.max(Math.floor(top / rowsDown), 0); y < end; y++) cells.fill(1, y * width + x0, y * width + x1);
  }

  function fillRun(cells, start, length) {
    const top = Math.floor(start / pitch);
    const from = start - top * pitch;
    const below = Math.ceil((from + length) / pitch) - 1; // rows after the first
    fillBox(cells, top, top + 1, from, Math.min(from + length, pitch));
    if (below > 1) fillBox(cells, top + 1, top + below, 0, pitch);
    if (below > 0) fillBox(cells, top + below, top + below + 1, 0, from + length - below * pitch);
  }

  function draw(view) {
    const cells = new Uint8Array(width * height);
    const axes = view.axes.map(({ stride, size, extent }) => ({ stride: Number(stride), size: Number(size), extent: Number(extent) }));
    let [length, density, steps] = [Number(view.length), 1, 0];
    while (axes.length && axes[0].stride < Math.min(3 * bytesAcross, pitch)) {
      const { stride, size } = axes.shift(); // its gaps would not show
      density *= Math.min(length / stride, 1);
      length += stride * (size - 1);
    }
    for (const { stride, size, extent } of axes) {
      // Gaps are also lost between the rows of one pixel: rows left out, or copies that drift across.
      if (stride < pitch && pitch % stride && stride * size > pitch && rowsDown > 1) density *= Math.min(extent / stride, 1);
      else if (stride > pitch && stride < 2 * rowsDown * pitch) density *= Math.min((Math.ceil(extent / pitch) * pitch) / stride, 1);
    }
    const repeat = (level, start) => {
      if (level < 0) return fillRun(cells, start, length);
      const { stride, size, extent } = axes[level];
      // The copies in one row of pixels soon fall on the same ones, and then the rest are passed over.
      const quota = stride % pitch === 0 ? 1 : Math.max(Math.ceil(pitch / stride) + 1, 16);
      const stop = Math.min(Math.ceil((rows * pitch - start) / stride), size);
      let copy = Math.max(Math.floor((-extent - start) / stride) + 1, 0);
      while (copy < stop && steps < MOST_STEPS) {
        const y = Math.floor(Math.floor((start + copy * stride) / pitch) / rowsDown);
        const next = clamp(Math.ceil((Math.ceil((y + 1) * rowsDown) * pitch - start) / stride), copy + 1, stop);
        for (let i = 0; i < Math.min(quota, next - copy - 1) && ++steps < MOST_STEPS; i++) repeat(level - 1, start + (copy + i) * stride);
        repeat(level - 1, start + (next - 1) * stride);
        [copy, steps] = [next, steps + 1];
      }
    };
    repeat(axes.length - 1, Number(view.start - array.origin - box.top * array.pitch));
    return { cells, sparse: density < 0.75 };
  }
  return { width, height, exact: false, draw };
}

/** The smallest box around some views. */
function boxAround(array, views) {
  let [top, bottom, left, right] = [array.rows, 0n, array.columns, 0n];
  for (const view of views) {
    const [row, column] = cellAt(array, view.start);
    const across = view.axes.reduce((sum, { stride, size }) => sum + (stride % array.pitch) * (size - 1n), view.length);
    const end = column + (across - 1n) / array.itemsize + 1n;
    top = clampBig(row, 0n, top);
    bottom = clampBig(cellAt(array, view.start + view.extent - 1n)[0] + 1n, bottom, array.rows);
    left = end > array.columns ? 0n : clampBig(column, 0n, left);
    right = clampBig(end, right, array.columns);
  }
  return { top, left, rows: bottom - top, columns: right - left };
}
