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
const allTasks = Array.from({ length: taskCount }, (_, task) => task);
const timed = data.step === null;
const placeOnPath = new Map(data.critical.map((task, place) => [task, place]));

const nameOf = (task) => data.names[tasks.name[task]];
const colourOf = (task) => data.colours[tasks.label[task]];
const statusOf = (task) => data.statuses[tasks.status[task]];
const hasRun = (task) => timed && tasks.lane[task] >= 0;
const endOf = (task) => tasks.start[task] + tasks.length[task];
const isCritical = (a, b) => placeOnPath.get(a) + 1 === placeOnPath.get(b);

const failedTasks = allTasks.filter((task) => statusOf(task) === "failed");

/** A status that deserves a mark, or "". In a graph that never ran, every task is pending. */
function markOf(task) {
  const status = statusOf(task);
  return status === "done" || (status === "pending" && !timed) ? "" : status;
}

/** The tasks that this one follows, the latest first. */
const before = (task) => tasks.before[task].map((distance) => task - distance).reverse();

const followers = allTasks.map(() => []);
tasks.before.forEach((distances, task) => {
  for (const distance of distances) followers[task - distance].push(task);
});

const skippedFor = groupBy(Object.keys(tasks.cause).map(Number), (task) => tasks.cause[task]);

/** A task's arguments, in order. `view` and `array` are rows of those tables. */
function argumentsOf(task) {
  const { role, view, array, allocation } = data.arguments;
  return tasks.arguments[task].map((row, position) => {
    const [name, mode, manner] = data.roles[role[row]];
    return { task, position, name, mode, manner, view: view[row], array: array[row], allocation: allocation[row] };
  });
}
