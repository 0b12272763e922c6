// A lane for each worker, and one for the critical path. The cost of drawing depends on the width in
// pixels and not on the number of tasks: those narrower than a pixel become one bar of their load.

const GUTTER = 84;
const AXIS = 22;
const MAX_ARROWS = 40;

function makeLane(label, members) {
  members.sort((a, b) => tasks.start[a] - tasks.start[b]);
  const busy = new Float64Array(members.length + 1); // the total length of the tasks before each
  members.forEach((task, i) => (busy[i + 1] = busy[i] + tasks.length[task]));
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
    this.pitch = clamp(Math.floor(320 / this.lanes.length), 6, 34);
    this.total = rows.reduce((end, members) => Math.max(end, members.length ? endOf(members.at(-1)) : 0), 1);
    Object.assign(this, { canvas, selection: [], from: 0, span: this.total });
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

  show(from, span) {
    this.span = clamp(span, Math.min(100, this.total), this.total);
    this.from = clamp(from, 0, this.total - this.span);
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  zoom(factor, around = this.from + this.span / 2) {
    const span = clamp(this.span * factor, Math.min(100, this.total), this.total);
    this.show(around - ((around - this.from) * span) / this.span, span);
  }

  placed() {
    return this.selection.filter((task) => tasks.lane[task] >= 0);
  }

  zoomToSelection() {
    const placed = this.placed();
    if (!placed.length) return;
    const [start, end] = [tasks.start[placed[0]], endOf(placed.at(-1))];
    this.show(start - 3 * (end - start), 7 * (end - start));
  }

  /** Mark a selection, and scroll to it if it is out of sight. */
  select(selection) {
    this.selection = selection;
    const task = this.placed().at(-1);
    const hidden = task !== undefined && (endOf(task) < this.from || tasks.start[task] > this.from + this.span);
    this.show(hidden ? tasks.start[task] - this.span / 2 : this.from, this.span);
  }

  taskAt({ offsetX, offsetY }) {
    const members = this.lanes[Math.floor((offsetY - AXIS) / this.pitch)]?.members;
    if (!members || offsetX < GUTTER) return undefined;
    const time = this.time(offsetX);
    const next = firstWhere(members.length, (i) => endOf(members[i]) >= time);
    const distance = (task) => Math.max(tasks.start[task] - time, time - endOf(task));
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
        this.show(drag.from - ((event.offsetX - drag.x) * this.span) / this.width, this.span);
      }
      this.showTip(drag?.moved ? undefined : this.taskAt(event), event);
    };
    canvas.onpointerup = (event) => {
      const task = drag?.moved ? undefined : this.taskAt(event);
      if (task !== undefined) select([task]);
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = () => this.showTip();
    canvas.onwheel = (event) => {
      // With nothing left to zoom out of, the wheel scrolls the page.
      if (event.deltaY > Math.abs(event.deltaX) && this.span === this.total) return;
      event.preventDefault();
      this.show(this.from + (event.deltaX * this.span) / this.width, this.span);
      this.zoom(Math.exp(event.deltaY / 250), this.time(event.offsetX));
    };
    const pan = (share) => this.show(this.from + share * this.span, this.span);
    const [zoomIn, zoomOut] = [() => this.zoom(0.5), () => this.zoom(2)];
    const keys = { "+": zoomIn, "=": zoomIn, "-": zoomOut, ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2) };
    canvas.onkeydown = (event) => keys[event.key]?.();
    byId("zoom-in").onclick = zoomIn;
    byId("zoom-out").onclick = zoomOut;
    byId("zoom-task").onclick = () => this.zoomToSelection();
    byId("zoom-all").onclick = () => this.show(0, this.total);
    new ResizeObserver(() => this.show(this.from, this.span)).observe(canvas.parentNode);
  }

  showTip(task, event) {
    const tip = byId("tip");
    tip.hidden = task === undefined;
    this.canvas.style.cursor = tip.hidden ? "grab" : "pointer";
    if (tip.hidden) return;
    tip.replaceChildren(...titleOf(task), timed ? ` · ${duration(tasks.length[task])}` : "");
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }

  draw() {
    this.frame = null;
    const height = AXIS + this.lanes.length * this.pitch;
    const context = sharpContext(this.canvas, GUTTER + this.width, height);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    const every = Math.ceil(14 / this.pitch); // labels need more height than thin lanes have
    this.lanes.forEach(({ label }, row) => {
      const isPath = row === data.lanes;
      context.fillStyle = themeColour(isPath ? "critical" : "muted");
      if ((data.lanes - row) % every === 0) context.fillText(label, 0, this.middle(row));
      context.fillStyle = themeColour("well");
      context.fillRect(GUTTER, this.top(row), this.width, this.thickness);
    });
    context.beginPath();
    context.rect(GUTTER, 0, this.width, height);
    context.clip();
    this.drawAxis(context, height);
    this.lanes.forEach((lane, row) => this.drawLane(context, lane, row));
    this.drawSelection(context);
    const extent = timed ? `${duration(this.span)} of ${duration(this.total)}` : "Not run: each task at its earliest step";
    byId("range").textContent = `${extent}. Scroll to zoom, drag to pan.`;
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
    for (let tick = Math.floor(this.from / gap) * gap; tick < this.from + this.span; tick += gap) {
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
    let i = firstWhere(members.length, (k) => endOf(members[k]) >= this.from);
    while (i < members.length && tasks.start[members[i]] <= this.from + this.span) {
      const task = members[i];
      const left = Math.max(this.x(tasks.start[task]), GUTTER);
      context.fillStyle = statusOf(task) === "failed" ? themeColour("critical") : colourOf(task);
      if (tasks.length[task] >= pixel) {
        const width = Math.min(this.x(endOf(task)), GUTTER + this.width) - left;
        context.fillRect(left, top, width > 3 ? width - 1 : width, thickness);
        if (thickness >= 13) this.drawLabel(context, task, left, row, width);
        i++;
        continue;
      }
      // All that start in this pixel, but for a last one that is wide enough to draw by itself.
      const x = Math.floor(left);
      let next = Math.max(firstWhere(members.length, (k) => tasks.start[members[k]] >= this.time(x + 1)), i + 1);
      if (tasks.length[members[next - 1]] >= pixel) next--;
      const bar = clamp(((busy[next] - busy[i]) / pixel) * thickness, 2, thickness);
      context.fillRect(x, top + thickness - bar, 1, bar);
      i = next;
    }
  }

  drawLabel(context, task, left, row, width) {
    if (width < 24 || context.measureText(nameOf(task)).width > width - 8) return;
    context.fillStyle = "#14181f";
    context.fillText(nameOf(task), left + 4, this.middle(row));
  }

  drawSelection(context) {
    const [first, second] = this.selection;
    if (first === undefined) return;
    context.strokeStyle = context.fillStyle = themeColour("ink");
    const near = (x) => clamp(x, -1e4, 1e4); // canvas drops paths that reach very far
    context.lineWidth = 2;
    for (const task of this.placed()) {
      const [left, right] = [near(this.x(tasks.start[task])), near(this.x(endOf(task)))];
      context.strokeRect(left, this.top(tasks.lane[task]), right - left, this.thickness);
    }
    const edges = second !== undefined ? [this.selection] : [
      ...before(first).slice(0, MAX_ARROWS).map((other) => [other, first]),
      ...followers[first].slice(0, MAX_ARROWS).map((other) => [first, other]),
    ];
    context.lineWidth = 1;
    for (const [a, b] of edges.filter((edge) => edge.every((task) => tasks.lane[task] >= 0))) {
      const [x0, y0] = [near(this.x(endOf(a))), this.middle(tasks.lane[a])];
      const [x1, y1] = [near(this.x(tasks.start[b])), this.middle(tasks.lane[b])];
      const reach = Math.max((x1 - x0) / 2, 16);
      context.stroke(new Path2D(`M${x0} ${y0}C${x0 + reach} ${y0} ${x1 - reach} ${y1} ${x1} ${y1}`));
      context.fill(new Path2D(`M${x1 + 1} ${y1}l-6 -3.5v7z`));
    }
  }
}

function showTimelineKey() {
  const other = data.colours.findIndex((colour, i) => data.colours[i + 1] === colour);
  const named = other < 0 ? data.names : [...data.names.slice(0, other), "others"];
  const items = named.map((name, i) => [swatch(data.colours[i]), userText(name)]);
  if (data.statuses.includes("failed")) items.push([swatch("var(--critical)"), "failed"]);
  byId("timeline-key").append(...items.map((item) => element("li", {}, item)));
}
