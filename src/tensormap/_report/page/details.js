// The side panel: one task, or one edge. Any element with data-task or data-edge selects it.

const LISTED = 12; // rows of a list, figures of a panel, and views of a figure
const VERBS = { In: "reads", Out: "writes", InOut: "updates" };

const titleOf = (task) => [swatch(colourOf(task)), userText(`${task} ${nameOf(task)}`)];
const access = (view) => `${VERBS[view.mode]} ${view.name}${view.marked ? "" : " (unmarked)"}`;
const takesFuture = (a, b) => tasks.futures[b]?.includes(a);

function sourceLine(task) {
  const source = sourceOf(task);
  return element("code", { title: source }, source.slice(source.lastIndexOf("/") + 1));
}

const codeLine = (task) => codeOf(task) && element("code", { class: "code" }, codeOf(task));

function edgeCause(a, b, pairs) {
  const hazards = pairs.map((pair) => hazard(pair.a, pair.b)).sort();
  return hazards[0] ?? (takesFuture(a, b) ? "takes its future" : "no shared byte");
}

/** Buttons for the edges between a task and others, a page at a time. */
function edgeList(heading, others, edgeTo) {
  if (!others.length) return [];
  const list = element("div");
  const more = element("button", { class: "row note" });
  const showMore = () => {
    for (const other of others.slice(list.children.length, list.children.length + LISTED)) {
      const [a, b] = edgeTo(other);
      const cause = note(edgeCause(a, b, conflicts(viewsOf(a), viewsOf(b))));
      list.append(element("button", { class: "row", "data-edge": `${a}-${b}` }, titleOf(other), cause));
    }
    more.textContent = `${number(others.length - list.children.length)} more…`;
    if (list.children.length === others.length) more.style.display = "none";
  };
  more.onclick = showMore;
  showMore();
  return [element("h3", {}, `${heading} ${count(others.length, "task")}`), list, more];
}

function taskFacts(task) {
  const facts = { "Submitted at": sourceLine(task) };
  if (statusOf(task) !== "done" && timed) facts.Status = statusOf(task);
  if (timed && tasks.lane[task] >= 0) {
    const [start, length, cpu] = [tasks.start[task], tasks.length[task], tasks.cpu[task]];
    const ready = before(task).reduce((time, other) => Math.max(time, endOf(other)), tasks.submitted[task]);
    facts.Took = duration(length) + (cpu === null ? "" : ` (${duration(Math.min(cpu, length))} on the CPU)`);
    facts.Started = `at ${duration(start)}, on worker ${tasks.lane[task]}`;
    facts["Was ready for"] = duration(Math.max(start - ready, 0));
  }
  const rows = Object.entries(facts).map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element("dl", { class: "facts" }, rows);
}

function pathSteps(task) {
  if (!placeOnPath.has(task)) return [];
  const place = placeOnPath.get(task);
  const step = (label, to) =>
    element("button", { class: "tool", ...(to === undefined ? { disabled: "" } : { "data-task": to }) }, label);
  return element(
    "div",
    { class: "steps" },
    note(`Critical path: ${number(place + 1)} of ${number(data.critical.length)}`),
    step("Previous", data.critical[place - 1]),
    step("Next", data.critical[place + 1]),
  );
}

function taskFigures(task) {
  const views = viewsOf(task);
  const earlier = before(task).slice(0, 4 * LISTED);
  const pairs = conflicts(earlier.flatMap(viewsOf), views);
  const whose = earlier.length < before(task).length ? `the latest ${earlier.length}` : "the";
  const arrays = [...new Set(views.map((view) => view.array))];
  const figures = arrays.slice(0, LISTED).map((array) => {
    const own = views.filter((view) => view.array === array);
    const entries = own
      .slice(0, LISTED)
      .map((view) => ({ view, label: access(view), colour: view.mode === "In" ? "read" : "write" }))
      .sort((a, b) => a.colour.localeCompare(b.colour));
    const runs = pairs.filter(({ b }) => b.array === array).reduce((all, pair) => unite(all, pair.shared), []);
    const rest = own.length > LISTED && note(`and ${count(own.length - LISTED, "more view")} of it`);
    const shared = { runs, colour: "hatched", label: `shared with ${whose} tasks that it follows` };
    return [figure(entries, shared, arrays.length), rest];
  });
  if (arrays.length > LISTED) figures.push(note(`and ${count(arrays.length - LISTED, "more array")}`));
  return figures.length ? figures : note("It has no array argument.");
}

function taskDetails(task) {
  return [
    element("h2", {}, titleOf(task)),
    codeLine(task),
    taskFacts(task),
    pathSteps(task),
    element("h3", {}, "Footprints"),
    taskFigures(task),
    edgeList("Follows", before(task), (other) => [other, task]),
    edgeList("Followed by", followers[task], (other) => [task, other]),
    data.trimmed && element("p", {}, note("This graph has too many edges to list them all.")),
  ];
}

function conflictFigure({ a, b, shared }, _, all) {
  const array = arrayAt(b.array);
  const entry = (view, colour) => ({ view, colour, label: `${view.task} ${access(view)}` });
  const entries = [entry(a, b.mode === "In" ? "write" : "read"), entry(b, b.mode === "In" ? "read" : "write")];
  if (!shared.length) return figure(entries, { runs: [] }, all.length);
  const size = count(Math.ceil(byteCount(shared) / array.itemsize), array.dtype ? "element" : "byte");
  const exact = footprintOf(a).exact && footprintOf(b).exact;
  const label = exact ? `shared: ${size}, the first at [${indexAt(array, shared[0]).join(", ")}]` : "shared";
  return figure(entries, { runs: shared, colour: "shared", label }, all.length);
}

function edgeDetails(a, b) {
  const [earlier, later] = [viewsOf(a), viewsOf(b)];
  let pairs = conflicts(earlier, later);
  pairs.sort((x, y) => hazard(x.a, x.b).localeCompare(hazard(y.a, y.b))); // the heading's comes first
  const cause = edgeCause(a, b, pairs);
  const isFalse = !pairs.length && !takesFuture(a, b);
  if (isFalse) {
    pairs = earlier.flatMap((x) => later.filter((y) => mayConflict(x, y)).map((y) => ({ a: x, b: y, shared: [] })));
  }
  const end = (task) => element("button", { class: "row", "data-task": task }, titleOf(task), note(sourceLine(task)));
  return [
    element("h2", {}, `${b} follows ${a}: ${cause}`),
    element("p", {}, end(a), codeLine(a), end(b), codeLine(b)),
    isCritical(a, b) && element("div", { class: "steps" }, note("On the critical path")),
    isFalse && element("p", {}, `Method "${data.method}" could not tell these views apart.`),
    pairs.length > 0 && element("h3", {}, "Footprints"),
    pairs.slice(0, LISTED).map(conflictFigure),
  ];
}

/** Show a selection: [task] or [before, after]. */
function showDetails(selection) {
  footprints.clear();
  const content = selection.length === 1 ? taskDetails(...selection) : edgeDetails(...selection);
  byId("details").replaceChildren(element("div", {}, content));
}
