// A lane for each worker, one for the critical path and one for tasks that never ran. The cost of drawing
// depends on the width in pixels, not on the number of tasks: those under a pixel become a bar of their load.

const GUTTER = 84;
const AXIS = 22;
const MAX_ARROWS = 40;

const notRun = allTasks.filter((task) => tasks.lane[task] < 0);
const runEnd = allTasks.reduce((end, task) => Math.max(end, endOf(task)), 1);

/** Where each task is drawn. Those that never ran have no time: they share what follows the first failure. */
function makeSlots() {
  const [lane, start, length] = [tasks.lane, tasks.start, tasks.length].map((column) => [...column]);
  const first = failedTasks.reduce((time, task) => Math.min(time, endOf(task)), runEnd);
  const each = Math.max(runEnd - first, runEnd / 4) / notRun.length;
  notRun.forEach((task, i) => ([lane[task], start[task], length[task]] = [data.lanes + 1, first + i * each, each]));
  return { lane, start, length };
}

const slots = makeSlots();
const slotEnd = (task) => slots.start[task] + slots.length[task];

function makeLane(label, members) {
  members.sort((a, b) => slots.start[a] - slots.start[b]);
  const busy = new Float64Array(members.length + 1); // the total length of the tasks before each
  members.forEach((task, i) => (busy[i + 1] = busy[i] + slots.length[task]));
  return { label, members, busy };
}

class Timeline {
  constructor(canvas, select) {
    const rows = Array.from({ length: data.lanes }, () => []);
    tasks.lane.forEach((lane, task) => rows[lane]?.push(task));
    this.lanes = [
      ...rows.map((members, i) => makeLane(timed ? `worker ${i}` : "", members)),
      makeLane("critical path", data.critical.filter((task) => tasks.lane[task] >= 0)),
    ];
    if (notRun.length) this.lanes.push(makeLane("not run", notRun));
    this.pitch = clamp(Math.floor(320 / this.lanes.length), 6, 34);
    this.total = allTasks.reduce((end, task) => Math.max(end, slotEnd(task)), 1);
    Object.assign(this, { canvas, chosen: [], path: [], from: 0, span: this.total });
    this.listen(select);
  }

  get width() {
    return Math.max(this.canvas.clientWidth - GUTTER, 1);
  }

  x(time) {
    return GUTTER + ((time - this.from) * this.width) / this.span;
  }

  time(x) {
    return this.from + ((x - GUTTER) * this.span) / this.width;
  }

  showSpan(from, span) {
    this.span = clamp(span, Math.min(100, this.total), this.total);
    this.from = clamp(from, 0, this.total - this.span);
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  zoom(factor, around = this.from + this.span / 2) {
    const span = clamp(this.span * factor, Math.min(100, this.total), this.total);
    this.showSpan(around - ((around - this.from) * span) / this.span, span);
  }

  /** The first start and the last end of the selected tasks. */
  get chosenSpan() {
    return [Math.min(...this.chosen.map((task) => slots.start[task])), Math.max(...this.chosen.map(slotEnd))];
  }

  zoomToSelection() {
    if (!this.chosen.length) return;
    const [start, end] = this.chosenSpan;
    const margin = (this.chosen.length === 1 ? 3 : 0.25) * (end - start);
    this.showSpan(start - margin, end - start + 2 * margin);
  }

  /** Mark a selection, and bring it into sight. */
  show({ chosen, reason }) {
    Object.assign(this, { chosen, path: reason?.path ?? [] });
    if (!chosen.some((task) => slotEnd(task) < this.from || slots.start[task] > this.from + this.span)) {
      return this.showSpan(this.from, this.span);
    }
    const [start, end] = this.chosenSpan;
    const span = chosen.length === 1 ? this.span : Math.max(this.span, 1.5 * (end - start));
    this.showSpan((start + end - span) / 2, span);
  }

  /** The task that an arrow key leads to: along its lane, or at the same time in another. */
  step(across, down) {
    const task = this.chosen.at(-1) ?? 0;
    const lanes = this.lanes.filter(({ members }, row) => row !== data.lanes && members.length);
    const members = lanes[lanes.indexOf(this.lanes[slots.lane[task]]) + down]?.members;
    if (!down) return members[members.indexOf(task) + across];
    const middle = slots.start[task] + slots.length[task] / 2;
    return members && (members[firstWhere(members.length, (i) => slotEnd(members[i]) >= middle)] ?? members.at(-1));
  }

  taskAt({ offsetX, offsetY }) {
    const members = this.lanes[Math.floor((offsetY - AXIS) / this.pitch)]?.members;
    if (!members || offsetX < GUTTER) return undefined;
    const time = this.time(offsetX);
    const next = firstWhere(members.length, (i) => slotEnd(members[i]) >= time);
    const distance = (task) => Math.max(slots.start[task] - time, time - slotEnd(task));
    const near = members.slice(Math.max(next - 1, 0), next + 1).sort((a, b) => distance(a) - distance(b));
    return near.find((task) => distance(task) < (3 * this.span) / this.width);
  }

  listen(select) {
    const { canvas } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      drag = { x: event.offsetX, from: this.from, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (drag && (drag.moved ||= Math.abs(event.offsetX - drag.x) > 3)) {
        this.showSpan(drag.from - ((event.offsetX - drag.x) * this.span) / this.width, this.span);
      }
      this.showTip(drag?.moved ? undefined : this.taskAt(event), event);
    };
    canvas.onpointerup = (event) => {
      const task = drag?.moved ? undefined : this.taskAt(event);
      if (task !== undefined) select([task], event);
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = () => this.showTip();
    canvas.onwheel = (event) => {
      // With nothing left to zoom out of, the wheel scrolls the page.
      if (event.deltaY > Math.abs(event.deltaX) && this.span === this.total) return;
      event.preventDefault();
      this.showSpan(this.from + (event.deltaX * this.span) / this.width, this.span);
      this.zoom(Math.exp(event.deltaY / 250), this.time(event.offsetX));
    };
    const pan = (share) => () => this.showSpan(this.from + share * this.span, this.span);
    const walk = (across, down) => () => {
      const task = this.step(across, down);
      if (task !== undefined) select([task]);
    };
    const [zoomIn, zoomOut, zoomAll] = [0.5, 2, Infinity].map((factor) => () => this.zoom(factor));
    const arrows = Object.fromEntries(Object.entries(ARROWS).map(([key, step]) => [key, walk(...step)]));
    const pans = { "Shift+ArrowLeft": pan(-0.2), "Shift+ArrowRight": pan(0.2) };
    onKeys(canvas, { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: zoomAll, Enter: () => this.zoomToSelection(), ...arrows, ...pans });
    byId("zoom-in").onclick = zoomIn;
    byId("zoom-out").onclick = zoomOut;
    byId("zoom-task").onclick = () => this.zoomToSelection();
    byId("zoom-all").onclick = zoomAll;
    new ResizeObserver(() => this.showSpan(this.from, this.span)).observe(canvas.parentNode);
  }

  showTip(task, event) {
    const tip = byId("tip");
    tip.hidden = task === undefined;
    this.canvas.style.cursor = tip.hidden ? "grab" : "pointer";
    if (tip.hidden) return;
    tip.replaceChildren(element("span", {}, titleOf(task), hasRun(task) && ` · ${duration(slots.length[task])}`));
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }

  draw() {
    this.frame = null;
    const height = AXIS + this.lanes.length * this.pitch + Math.max(14 - this.pitch, 0);
    const context = sharpContext(this.canvas, GUTTER + this.width, height);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    const every = Math.ceil(14 / this.pitch); // labels need more height than thin lanes have
    this.lanes.forEach(({ label }, row) => {
      context.fillStyle = themeColour(row < data.lanes ? "muted" : "ink");
      // In thin lanes the last two labels part to make room for each other.
      const nudge = row < data.lanes ? 0 : (row - data.lanes) * Math.max(12 - this.pitch, 0);
      if (row > data.lanes || (data.lanes - row) % every === 0) context.fillText(label, 0, this.middle(row) + nudge);
      context.fillStyle = themeColour("well");
      context.fillRect(GUTTER, this.top(row), this.width, this.thickness);
    });
    context.beginPath();
    context.rect(GUTTER, 0, this.width, height);
    context.clip();
    this.drawAxis(context, height);
    this.lanes.forEach((lane, row) => this.drawLane(context, lane, row));
    this.drawFailures(context);
    this.drawSelection(context);
    const extent = timed ? `${duration(Math.min(this.span, runEnd))} of ${duration(runEnd)}` : "Not run: each task at its earliest step";
    byId("range").textContent = extent;
  }

  get thickness() {
    return this.pitch - Math.ceil(this.pitch / 8);
  }

  top(row) {
    return AXIS + row * this.pitch;
  }

  middle(row) {
    return this.top(row) + this.thickness / 2;
  }

  drawAxis(context, height) {
    const least = Math.max((100 * this.span) / this.width, data.step ?? 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
    for (let tick = Math.floor(this.from / gap) * gap; tick < Math.min(this.from + this.span, runEnd); tick += gap) {
      const x = Math.round(this.x(tick));
      context.fillStyle = themeColour("line");
      context.fillRect(x, 2, 1, height);
      context.fillStyle = themeColour("muted");
      const label = timed ? duration(tick, gap) : `step ${tick / data.step + 1}`;
      if (x >= GUTTER && x + 4 + context.measureText(label).width <= GUTTER + this.width) context.fillText(label, x + 4, 9);
    }
  }

  drawLane(context, { members, busy }, row) {
    const [top, thickness, pixel] = [this.top(row), this.thickness, this.span / this.width];
    const hollow = pattern(context, themeColour("edge"), "hatched");
    let i = firstWhere(members.length, (k) => slotEnd(members[k]) >= this.from);
    while (i < members.length && slots.start[members[i]] <= this.from + this.span) {
      const task = members[i];
      const left = Math.max(this.x(slots.start[task]), GUTTER);
      context.fillStyle = row > data.lanes ? hollow : colourOf(task);
      if (slots.length[task] >= pixel) {
        const width = Math.min(this.x(slotEnd(task)), GUTTER + this.width) - left;
        context.fillRect(left, top, width > 3 ? width - 1 : width, thickness);
        if (thickness >= 13 && row <= data.lanes) this.drawLabel(context, task, left, row, width);
        i++;
        continue;
      }
      // All that start in this pixel, but for a last one that is wide enough to draw by itself.
      const x = Math.floor(left);
      let next = Math.max(firstWhere(members.length, (k) => slots.start[members[k]] >= this.time(x + 1)), i + 1);
      if (slots.length[members[next - 1]] >= pixel) next--;
      const bar = clamp(((busy[next] - busy[i]) / pixel) * thickness, 2, thickness);
      context.fillRect(x, top + thickness - bar, 1, bar);
      i = next;
    }
  }

  drawLabel(context, task, left, row, width) {
    const label = data.labels[tasks.label[task]];
    if (width < 24 || context.measureText(label).width > width - 8) return;
    context.fillStyle = "#14181f";
    context.fillText(label, left + 4, this.middle(row));
  }

  /** Failures go on top, and are never too thin to see. */
  drawFailures(context) {
    const drawn = new Set();
    for (const task of failedTasks) {
      const [left, right] = [slots.start[task], slotEnd(task)].map((time) => clamp(this.x(time), -20, GUTTER + this.width + 20));
      const [middle, row] = [(left + right) / 2, slots.lane[task]];
      if (drawn.size === drawn.add(`${Math.round(middle / 4)} ${row}`).size) continue;
      const width = Math.max(right - left, 11);
      const x = left < GUTTER + this.width && right > GUTTER ? clamp(middle, GUTTER + 5, GUTTER + this.width - 5) : middle;
      context.fillStyle = themeColour("failed");
      context.fillRect((width > 11 ? middle : x) - width / 2, this.top(row), width, this.thickness);
      context.strokeStyle = themeColour("card");
      context.lineWidth = 1.5;
      context.stroke(new Path2D(`M${x - 3} ${this.middle(row) - 3}l6 6m0 -6l-6 6`));
    }
  }

  drawSelection(context) {
    const [first, second] = this.chosen;
    if (first === undefined) return;
    context.strokeStyle = context.fillStyle = themeColour("ink");
    const near = (x) => clamp(x, -1e4, 1e4); // canvas drops paths that reach very far
    context.lineWidth = 2;
    for (const task of this.chosen) {
      const [left, right] = [near(this.x(slots.start[task])), near(this.x(slotEnd(task)))];
      const margin = Math.max((statusOf(task) === "failed" ? 13 : 0) - (right - left), 0) / 2;
      context.strokeRect(left - margin, this.top(slots.lane[task]), right - left + 2 * margin, this.thickness);
    }
    const edges = second !== undefined ? this.path.slice(1, 20 * MAX_ARROWS).map((task, i) => [this.path[i], task]) : [
      ...before(first).slice(0, MAX_ARROWS).map((other) => [other, first]),
      ...followers[first].slice(0, MAX_ARROWS).map((other) => [first, other]),
    ];
    context.lineWidth = 1;
    for (const [a, b] of edges) {
      const [x0, y0] = [near(this.x(slotEnd(a))), this.middle(slots.lane[a])];
      const [x1, y1] = [near(this.x(slots.start[b])), this.middle(slots.lane[b])];
      const reach = Math.max((x1 - x0) / 2, 16);
      context.stroke(new Path2D(`M${x0} ${y0}C${x0 + reach} ${y0} ${x1 - reach} ${y1} ${x1} ${y1}`));
      context.fill(new Path2D(`M${x1 + 1} ${y1}l-6 -3.5v7z`));
    }
  }
}

/** The keys to the colours, below the timeline and the graph. */
function showKeys() {
  const other = data.colours.findIndex((colour, i) => data.colours[i + 1] === colour);
  const named = other < 0 ? data.labels : [...data.labels.slice(0, other), "others"];
  const marks = groupBy(allTasks.filter(markOf), markOf);
  for (const key of [byId("timeline-key"), byId("graph-key")]) {
    const labels = named.map((label, i) => keyItem(null, swatch(data.colours[i]), userText(label)));
    key.append(...labels, ...[...marks].map(([status, marked]) => keyItem(status, `${number(marked.length)} ${status}`)));
  }
  byId("graph-key").append(keyItem("path", "critical path"), keyItem("selected", "selected"));
}
