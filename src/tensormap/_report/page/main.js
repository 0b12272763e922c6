// The selection and the theme. The selection lives in the address, as #12 or #3-12, so that the
// browser's Back button undoes a click and a link can point at a task or at two.
// It is { chosen: none, one or two tasks, reason: what orders two, missing: what names no task }.

function firstToShow() {
  return failedTasks[0] ?? data.critical.reduce((a, b) => (tasks.length[b] > tasks.length[a] ? b : a));
}

function selectionAt(address) {
  const parts = address ? address.split("-") : [String(firstToShow())];
  const unknown = parts.find((part) => !/^\d+$/.test(part) || Number(part) >= taskCount);
  if (unknown !== undefined || parts.length > 2) return { address, chosen: [], missing: unknown || address };
  const chosen = ascending(parts.map(Number));
  return { address, chosen, reason: chosen.length === 2 ? reasonFor(...chosen) : null };
}

/** Make the page interactive, and return a function that redraws it. */
function start() {
  let selection = selectionAt(location.hash.slice(1));
  const timeline = new Timeline(byId("timeline"), select);
  const graph = new GraphPicture(byId("graph"), pick, select);

  function redraw() {
    showDetails(selection);
    graph.show(selection);
    timeline.show(selection);
  }

  function follow() {
    if (location.hash.slice(1) === selection.address) return;
    selection = selectionAt(location.hash.slice(1));
    redraw();
    byId("details").scrollTop = 0;
  }

  /** With Shift, a task is added to the one that is selected. */
  function select(chosen, event) {
    const added = event?.shiftKey && chosen.length === 1;
    location.hash = ascending([...(added ? selection.chosen.slice(0, 1) : []), ...chosen]).join("-");
    follow();
  }

  function pick({ dataset }, event) {
    select((dataset.task ?? dataset.edge).split("-").map(Number), event);
  }

  onhashchange = follow;
  document.onclick = (event) => {
    const target = event.target.closest("[data-task], [data-edge]");
    if (!target) return;
    event.preventDefault();
    pick(target, event);
  };
  let width = innerWidth;
  onresize = () => width !== (width = innerWidth) && redraw();
  startSearch(select);
  showKeys();
  return redraw;
}

document.body.classList.toggle("empty", taskCount === 0);
const redraw = taskCount ? start() : () => {};

function showTheme() {
  themeColours.clear();
  redraw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = showTheme;
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
  style.colorScheme = dark ? "light" : "dark";
  try {
    localStorage.setItem("tensormap-theme", style.colorScheme); // theme.js reads it
  } catch {}
  showTheme();
};
showTheme();
document.body.classList.add("ready");
