// The selection and the theme. The selection lives in the address, as #12 or #3-12, so that the
// browser's Back button undoes a click and a link can point at a task or an edge.

function parseSelection(text) {
  const selection = /^\d+(-\d+)?$/.test(text) ? text.split("-").map(Number) : [];
  const [a, b] = selection;
  const exists = b === undefined ? a < taskCount : b < taskCount && before(b).includes(a);
  return exists ? selection : null;
}

const longestOnPath = () => data.critical.reduce((a, b) => (tasks.length[b] > tasks.length[a] ? b : a));

/** The task with this number, or else the next one whose name has this in it. */
function findTask(query, after) {
  if (/^\d+$/.test(query) && Number(query) < taskCount) return Number(query);
  const matches = data.names.map((name) => name.toLowerCase().includes(query.toLowerCase()));
  for (let step = 1; step <= taskCount; step++) {
    const task = (after + step) % taskCount;
    if (matches[tasks.name[task]]) return task;
  }
  return undefined;
}

/** Make the page interactive, and return a function that redraws it. */
function start() {
  const timeline = new Timeline(byId("timeline"), select);
  const inAddress = () => parseSelection(location.hash.slice(1)) ?? [longestOnPath()];
  let selection = inAddress();

  function redraw() {
    showDetails(selection);
    showInGraph(selection);
    timeline.select(selection);
  }

  function select(chosen) {
    selection = chosen;
    location.hash = chosen.join("-");
    redraw();
    byId("details").scrollTop = 0;
  }

  onhashchange = () => {
    if (inAddress().join() === selection.join()) return;
    selection = inAddress();
    redraw();
  };
  document.onclick = (event) => {
    const target = event.target.closest("[data-task], [data-edge]");
    if (target) select((target.dataset.task ?? target.dataset.edge).split("-").map(Number));
  };
  const find = byId("find");
  find.oninput = () => find.setCustomValidity("");
  find.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    const task = findTask(find.value.trim(), selection.at(-1));
    if (task !== undefined) return select([task]);
    find.setCustomValidity("No task has this number or name.");
    find.reportValidity();
  };
  showTimelineKey();
  return redraw;
}

document.body.classList.toggle("empty", taskCount === 0);
const redraw = taskCount ? start() : () => {};

function setTheme(dark) {
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
  themeColours.clear();
  redraw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(document.documentElement.style.colorScheme !== "dark");
setTheme(prefersDark.matches);
document.body.classList.add("ready");
