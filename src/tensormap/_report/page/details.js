// The side panel: one task, or two and what orders them. An element with data-task or data-edge selects
// that. One with data-focus keeps the keyboard's focus when the panel is filled again.

const LISTED = 12; // rows of a list, figures of a panel, and views of a figure

const badge = (task) => markOf(task) && element("span", { class: `badge ${markOf(task)}` }, markOf(task));
const titleOf = (task) => [swatch(colourOf(task)), userText(`${task} ${nameOf(task)}`), badge(task)];
const heading = (...children) => element("h2", { tabindex: -1 }, children);
const paragraph = (...children) => element("p", {}, children);
const codeBlock = (text) => text && element("pre", { class: "code" }, text);
const taskRow = (task, ...rest) => element("button", { class: "row", "data-task": task }, titleOf(task), rest);
const figureRoom = () => Math.min(byId("details").clientWidth - 52, 344); // less padding and a scroll bar

function access({ name, mode, manner }) {
  return `${data.verbs[mode]} ${name}${manner === mode ? "" : ` (${manner})`}`;
}

function sourceLine(source) {
  const place = data.sources[source];
  return element("code", { title: place }, place.slice(place.lastIndexOf("/") + 1));
}

/** A row for each item, a page at a time. */
function pagedList(title, items, rowFor) {
  if (!items.length) return [];
  const list = element("div");
  const more = element("button", { class: "row note" });
  const showMore = () => {
    const rows = items.slice(list.children.length, list.children.length + LISTED).map(rowFor);
    list.append(...rows);
    more.textContent = `${number(items.length - list.children.length)} more…`;
    more.hidden = list.children.length === items.length;
    return rows;
  };
  more.onclick = () => showMore()[0].focus();
  showMore();
  return [element("h3", {}, title), list, more];
}

function edgeRow(a, b, shown) {
  const { cause, pairs } = directReason(a, b);
  const why = note(pairs[0]?.verdict === "disjoint" ? "no shared byte" : cause);
  return element("button", { class: "row", "data-edge": `${a}-${b}` }, titleOf(shown), why);
}

function failureDetails(task) {
  const failure = tasks.failure[task];
  if (!failure) return [];
  return [
    element("pre", { class: "exception" }, failure.text),
    failure.frames.map(([role, name, source]) => [paragraph(`${role} in `, userText(name), " at ", sourceLine(source)), codeBlock(data.code[source])]),
    failure.traceback && element("details", {}, element("summary", {}, "Traceback"), codeBlock(failure.traceback)),
  ];
}

function causeDetails(task) {
  const cause = tasks.cause[task];
  if (cause === undefined) return [];
  const [first, last] = [Math.min(cause, task), Math.max(cause, task)];
  return [
    element("h3", {}, "Skipped because of"),
    taskRow(cause),
    tasks.failure[cause] && element("pre", { class: "exception" }, tasks.failure[cause].text),
    element("button", { class: "row note", "data-edge": `${first}-${last}` }, "How it depends on that task…"),
  ];
}

function taskFacts(task) {
  const facts = { "Submitted at": sourceLine(tasks.source[task]) };
  if (task in tasks.priority) facts.Priority = String(tasks.priority[task]);
  if (task in tasks.threads) facts.Threads = tasks.threads[task];
  if (hasRun(task)) {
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
  // At the path's end it is not `disabled`, which would drop the focus.
  const step = (label, to) =>
    element("button", { class: "tool", "data-focus": label, ...(to === undefined ? { "aria-disabled": true } : { "data-task": to }) }, label);
  return element(
    "div",
    { class: "steps" },
    note(`Critical path: ${number(place + 1)} of ${number(data.critical.length)}`),
    step("Previous", data.critical[place - 1]),
    step("Next", data.critical[place + 1]),
  );
}

function compareForm(task) {
  const input = element("input", { placeholder: "Compare with task…", "aria-label": "Compare with the task of this number", required: "" });
  const form = element("form", { class: "steps" }, input, element("button", { class: "tool" }, "Compare"));
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = `${task}-${input.value.trim().replace("#", "")}`;
  };
  return form;
}

function taskFigures(task) {
  const earlier = before(task).slice(0, 4 * LISTED);
  const pairs = earlier.flatMap((other) => directReason(other, task).pairs).filter((pair) => pair.verdict === "overlap");
  const arrays = [...groupBy(argumentsOf(task), (argument) => argument.array).values()];
  const figures = arrays.slice(0, LISTED).map((own) => {
    const entries = own
      .slice(0, LISTED)
      .map((argument) => ({ argument, label: access(argument), paint: argument.mode === "In" ? "read" : "write" }))
      .sort((a, b) => a.paint.localeCompare(b.paint));
    const positions = new Set(entries.map(({ argument }) => argument.position));
    const byViews = groupBy(pairs.filter(({ b }) => positions.has(b.position)), ({ a, b }) => `${a.view} ${b.view}`);
    const distinct = [...byViews.values()].map(([pair]) => pair);
    const whose = earlier.length < tasks.before[task].length || distinct.length > 4 * LISTED ? "some of the" : "the";
    const label = distinct.length > 0 && `shared with ${whose} tasks that it follows`;
    const shared = { pairs: distinct.slice(0, 4 * LISTED), paint: "shared hatched", label };
    return [figure(entries, shared, figureRoom()), own.length > LISTED && note(`and ${count(own.length - LISTED, "more view")} of it`)];
  });
  if (arrays.length > LISTED) figures.push(note(`and ${count(arrays.length - LISTED, "more array")}`));
  return figures.length ? figures : note("It has no array argument.");
}

function taskDetails(task) {
  const skipped = skippedFor.get(task) ?? [];
  return [
    heading(titleOf(task)),
    failureDetails(task),
    causeDetails(task),
    markOf(task) && element("h3", {}, "The task"),
    codeBlock(data.code[tasks.source[task]]),
    taskFacts(task),
    pathSteps(task),
    compareForm(task),
    pagedList(`${count(skipped.length, "task")} skipped for it`, skipped, (other) => taskRow(other)),
    element("h3", {}, "Footprints"),
    taskFigures(task),
    pagedList(`Follows ${count(tasks.before[task].length, "task")}`, before(task), (other) => edgeRow(other, task, other)),
    pagedList(`Followed by ${count(followers[task].length, "task")}`, followers[task], (other) => edgeRow(task, other, other)),
    !data.everyEdge && paragraph(note("This graph has too many edges to list them all.")),
  ];
}

const pairEntry = (argument, paint) => ({ argument, paint, label: `${argument.task} ${access(argument)}` });

/** What a pair of arguments shares, in the words of `Graph.why`. */
function sharedText({ a, b, verdict, elements, size }) {
  if (verdict === "disjoint") return "nothing shared";
  if (verdict === "overlap" && !elements) return `shared. This graph is too large for the page to say how much: g.why(${a.task}, ${b.task}) does.`;
  if (!elements) return "The search for a shared byte ran out of budget, so they may overlap.";
  const unit = arrayAt(b.array).dtype ? "element" : "byte";
  const [first, second] = [a, b].map(({ name }, i) => {
    if (unit === "byte") return `byte ${elements[i]} of ${name}`;
    const subscript = `[${elements[i].join(", ") || "()"}]`;
    return name.startsWith("argument ") ? `element ${subscript} of ${name}` : name + subscript;
  });
  const verb = viewAt(a.view).itemsize === viewAt(b.view).itemsize ? "is" : "overlaps";
  return `shared: ${size === null ? `${unit}s not counted` : count(BigInt(size), unit)}; ${first} ${verb} ${second}`;
}

function conflictFigure(pair) {
  const shared = { pairs: [pair], paint: "shared", label: sharedText(pair) };
  return figure([pairEntry(pair.a, "earlier"), pairEntry(pair.b, "later")], shared, figureRoom());
}

/** Two tasks with no conflict, on each array that they both use. */
function commonFigures(first, second, certain) {
  const earlier = groupBy(argumentsOf(first), ({ array }) => data.arrays.space[array]);
  const figures = [];
  for (const own of groupBy(argumentsOf(second), ({ array }) => array).values()) {
    const others = earlier.get(data.arrays.space[own[0].array])?.filter((a) => coexist(a, own[0])) ?? [];
    if (!others.length || figures.length === LISTED) continue;
    const mayShare = (b) => others.some((a) => !data.hazards[a.mode][b.mode]); // both read, or both reduce
    const entries = [
      ...others.slice(0, LISTED).map((a) => pairEntry(a, "earlier")),
      ...own.slice(0, LISTED).map((b) => pairEntry(b, mayShare(b) ? "later hatched" : "later")),
    ];
    const label = certain && (own.some(mayShare) ? "no conflict on this array" : "nothing shared");
    figures.push(figure(entries, { pairs: [], label }, figureRoom()));
  }
  return figures;
}

function pairHeading(a, b, { kind, cause }) {
  if (kind === "independent") return `${a} and ${b} are independent`;
  if (kind === "unknown") return `${a} and ${b}: no path among the edges listed`;
  return kind === "path" ? `${b} follows ${a} through other tasks` : `${b} follows ${a}: ${cause}`;
}

function pairRemarks(a, b, { kind, pairs }) {
  const ask = element("code", {}, `g.why(${a}, ${b})`);
  const total = pairsBetween(a, b).find(({ a, b }) => a.mode === "Reduce" && b.mode === "Reduce");
  const isEdge = tasks.before[b].includes(b - a);
  return [
    isCritical(a, b) && "On the critical path.",
    kind === "independent" && "They may run at the same time: they have no conflict, and no path joins them.",
    kind === "independent" && total && ["Both reduce into ", userText(total.b.name), ", and are folded in by order of submission."],
    kind === "conflict" && !isEdge && data.everyEdge && "The graph has no edge for this, since other tasks order them already.",
    pairs[0]?.verdict === "disjoint" && `A false edge. They share no byte: method "${data.method}" cannot tell, and "exact" can.`,
    (kind === "unknown" || (kind !== "independent" && !isEdge && !data.everyPair)) && ["This graph is too large for the page to know all that they share. ", ask, " does."],
  ].filter(Boolean).map((remark) => paragraph(remark));
}

function pairDetails(a, b, reason) {
  const { kind, path, pairs } = reason;
  const end = (task) => [taskRow(task, note(sourceLine(tasks.source[task]))), codeBlock(data.code[tasks.source[task]])];
  const steps = kind === "path" ? path.slice(1).map((task, i) => [path[i], task]) : [];
  const certain = data.everyPair || kind === "independent" || kind === "future";
  const figures = pairs.length ? pairs.slice(0, LISTED).map(conflictFigure) : commonFigures(a, b, certain);
  return [
    heading(pairHeading(a, b, reason)),
    element("div", { class: "ends" }, end(a), end(b)),
    pairRemarks(a, b, reason),
    pagedList(`From ${a}, in ${count(steps.length, "step")}`, steps, ([from, to]) => edgeRow(from, to, to)),
    element("h3", {}, "Footprints"),
    figures.length ? figures : note("They use no array in common."),
    pairs.length > LISTED && note(`and ${count(pairs.length - LISTED, "more pair")} of arguments`),
  ];
}

function missingDetails(text) {
  return [
    heading("No such task: ", userText(text)),
    paragraph(`This graph has tasks 0 to ${taskCount - 1}. An address names one, as #0, or two, as #0-1.`),
  ];
}

function showDetails({ chosen, reason, missing }) {
  const panel = byId("details");
  const focused = panel.contains(document.activeElement) ? document.activeElement : null;
  const content = missing ? missingDetails(missing) : reason ? pairDetails(...chosen, reason) : taskDetails(...chosen);
  panel.replaceChildren(element("div", {}, content));
  if (focused) (panel.querySelector(`[data-focus="${focused.dataset.focus}"]`) ?? panel.querySelector("h2")).focus({ preventScroll: true });
  byId("announcement").textContent = panel.querySelector("h2").textContent;
}
