// Arrays and views as layouts. Sizes and offsets are BigInts: a logical tensor can outgrow a double.

const gcd = (a, b) => (b ? gcd(b, a % b) : a < 0n ? -a : a);
const floorDiv = (a, b) => a / b - (a % b < 0n ? 1n : 0n);
const clampBig = (value, low, high) => (value > high ? high : value < low ? low : value);
const product = (sizes) => sizes.reduce((a, b) => a * b, 1n);

const arrayNumbers = new Map(); // from 1, in the order of first use
for (const rows of tasks.arguments) {
  for (const row of rows) {
    const array = data.arguments.array[row];
    if (!arrayNumbers.has(array)) arrayNumbers.set(array, arrayNumbers.size + 1);
  }
}

function layoutAt(row) {
  const [itemsize, shape, strides] = data.layouts[row];
  return { itemsize: BigInt(itemsize), shape: shape.map(BigInt), strides: strides.map(BigInt) };
}

/**
 * A view's layout and offset, and its bytes: a run of `length` at `start`, repeated along `axes`. These
 * ascend by stride, and each has the `extent` of one copy and the gcd of the strides so far, its `unit`.
 */
function viewAt(row) {
  const layout = data.views.layout[row];
  const [start, length, axes] = data.layouts[layout].slice(3);
  const offset = BigInt(data.views.offset[row]);
  let [extent, unit] = [BigInt(length), 0n];
  const described = axes.map((pair) => {
    const [stride, size] = pair.map(BigInt);
    const axis = { stride, size, extent, unit: (unit = gcd(stride, unit)) };
    extent += stride * (size - 1n);
    return axis;
  });
  return { ...layoutAt(layout), offset, start: offset + BigInt(start), length: BigInt(length), axes: described, extent };
}

/**
 * An array, with its `axes` from the slowest to the fastest. For drawing it is folded into `rows` and
 * `columns`, as square as can be. Rows are those of memory, so Fortran order is shown `transposed`.
 */
function arrayAt(row) {
  const [layout, dtype, isObject, inferred] = data.kinds[data.arrays.kind[row]];
  const { itemsize, shape, strides } = layoutAt(layout);
  const axes = [...shape.keys()].sort((a, b) => Number(strides[b] - strides[a] || shape[b] - shape[a]));
  const size = product(shape);
  const long = axes.filter((axis) => shape[axis] > 1n);
  const squareness = (columns) => Math.abs(Math.log(Number(size) / Number(columns) ** 2));
  const widths = long.slice(0, -1).map((axis) => strides[axis] / itemsize);
  const columns = widths.sort((a, b) => squareness(a) - squareness(b))[0] ?? size;
  const grid = { columns, rows: size / columns, pitch: columns * itemsize, transposed: long.length === 2 && long[0] > long[1] };
  return { row, origin: BigInt(data.arrays.origin[row]), dtype, isObject, inferred, itemsize, shape, strides, axes, ...grid };
}

/** Whether an argument can be drawn on another's array. */
const onSameArray = (a, b) => data.arrays.space[a.array] === data.arrays.space[b.array] && coexist(a, b);

/** The byte at which a view's element starts. */
const byteOf = (view, index) => index.reduce((byte, i, axis) => byte + BigInt(i) * view.strides[axis], view.offset);

/** The row and the column of the element that holds a byte. */
function cellAt(array, byte) {
  const element = floorDiv(byte - array.origin, array.itemsize);
  return [element / array.columns, element % array.columns];
}

/** The index of the element that holds a byte. */
function indexAt(array, byte) {
  const index = [];
  let rest = byte - array.origin;
  for (const axis of array.axes) {
    index[axis] = array.shape[axis] > 1n ? rest / array.strides[axis] : 0n;
    rest -= index[axis] * array.strides[axis];
  }
  return index;
}

/** A view as a slice of an array, such as "[0:64, 3]", or by its shape if it is no slice. */
function describeView(view, array) {
  const byShape = `shape (${view.shape.join(", ")}${view.shape.length === 1 ? "," : ""})`;
  if (view.itemsize !== array.itemsize) return `${byShape} of ${view.itemsize}-byte items`;
  if ((view.offset - array.origin) % array.itemsize) return byShape;
  const first = indexAt(array, view.offset);
  const parts = first.map(String);
  for (const [own, size] of view.shape.entries()) {
    const stride = view.strides[own];
    if (size === 1n || stride === 0n) continue;
    const axis = array.axes.find((a) => array.shape[a] > 1n && stride % array.strides[a] === 0n);
    if (axis === undefined || parts[axis].includes(":")) return byShape;
    const step = stride / array.strides[axis];
    const last = first[axis] + step * (size - 1n);
    if (last < 0n || last >= array.shape[axis]) return byShape;
    const stop = last + (step < 0n ? -1n : 1n);
    const range = `${first[axis]}:${stop < 0n ? "" : stop}${step === 1n ? "" : `:${step}`}`;
    parts[axis] = size === array.shape[axis] && step === 1n ? ":" : range;
  }
  return `[${parts.join(", ")}]`;
}
