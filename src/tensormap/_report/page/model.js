// The recording, as payload.py wrote it. A task is an index into the columns of `tasks`.

async function readData() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

const data = await readData();
const tasks = data.tasks;
const taskCount = tasks.name.length;
const timed = data.step === null;
const placeOnPath = new Map(data.critical.map((task, place) => [task, place]));

const nameOf = (task) => data.names[tasks.name[task]];
const colourOf = (task) => data.colours[tasks.name[task]];
const sourceOf = (task) => data.sources[tasks.source[task]];
const codeOf = (task) => data.code[tasks.source[task]];
const statusOf = (task) => data.statuses[tasks.status[task]];
const endOf = (task) => tasks.start[task] + tasks.length[task];
const isCritical = (a, b) => placeOnPath.get(a) + 1 === placeOnPath.get(b);

/** The tasks that this one follows, the latest first. */
const before = (task) => tasks.before[task].map((distance) => task - distance).reverse();

const followers = Array.from({ length: taskCount }, () => []);
tasks.before.forEach((distances, task) => {
  for (const distance of distances) followers[task - distance].push(task);
});

const arrayNumbers = new Map(); // from 1, in the order of first use
for (const row of tasks.views.flat()) {
  const array = data.views.array[row];
  if (!arrayNumbers.has(array)) arrayNumbers.set(array, arrayNumbers.size + 1);
}

function layoutAt(row) {
  const [itemsize, shape, strides] = data.layouts[row];
  return { shape, strides, itemsize };
}

/** A task's arguments. Offsets count from the start of their array's address space. */
function viewsOf(task) {
  return tasks.views[task].map((row) => {
    const [name, mode, marked] = data.roles[data.views.role[row]];
    const { array, offset, layout } = data.views;
    return { row, task, name, mode, marked, array: array[row], offset: offset[row], ...layoutAt(layout[row]) };
  });
}

/** Whether two views could conflict: they lie in the same memory, and one is written. */
function mayConflict(a, b) {
  const [x, y] = [data.arrays[a.array], data.arrays[b.array]];
  const sameMemory = x === y || (x.space === y.space && !(x.known && y.known));
  return sameMemory && (a.mode !== "In" || b.mode !== "In");
}

function hazard(earlier, later) {
  if (earlier.mode === "In") return "write after read";
  return later.mode === "Out" ? "write after write" : "read after write";
}
