// The selection in the graph's picture. When that shows only groups, a second picture shows the
// selected tasks' neighbours, so that any graph can be walked one task at a time.

const NODE = { width: 136, height: 24, gap: 40, down: 32, most: 7 };

/** Columns of tasks: those up to `hops` edges before, the task itself, and those after. */
function neighbourColumns(task, hops, wanted) {
  const seen = new Set([task]);
  const rank = (other) => 2 * wanted.includes(other) + placeOnPath.has(other);
  const walk = (next) => {
    const columns = [[task]];
    while (columns.length <= hops) {
      const found = [...new Set(columns.at(-1).flatMap(next))].filter((other) => !seen.has(other));
      const first = found.filter(rank).sort((a, b) => rank(b) - rank(a));
      columns.push([...new Set([...first, ...found.slice(0, NODE.most)])].slice(0, NODE.most).sort((a, b) => a - b));
      for (const other of columns.at(-1)) seen.add(other);
    }
    return columns.slice(1);
  };
  return [...walk(before).reverse(), [task], ...walk((other) => followers[other])];
}

function neighbourLink(a, b, from, to) {
  const [x0, y0, x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2, to.x, to.y + NODE.height / 2];
  const d = `M${x0} ${y0}H${x0}C${(x0 + x1) / 2} ${y0} ${(x0 + x1) / 2} ${y1} ${x1} ${y1}m-5 -3.5l5 3.5l-5 3.5`;
  const attributes = { class: isCritical(a, b) ? "link critical" : "link", "data-edge": `${a}-${b}`, fill: "none" };
  return svgElement("g", attributes, svgElement("path", { d, class: "line" }));
}

function neighbourNode(task, { x, y }) {
  const letters = [...`${task} ${nameOf(task)}`];
  const label = letters.length > 19 ? `${letters.slice(0, 18).join("")}…` : letters.join("");
  const state = markOf(task) || (placeOnPath.has(task) ? "critical" : "");
  return svgElement(
    "g",
    { class: "node", "data-task": task, "data-state": state },
    svgElement("title", {}, nameOf(task), markOf(task) && ` (${markOf(task)})`),
    svgElement("rect", { x, y, width: NODE.width, height: NODE.height, rx: state === "failed" ? 0 : 7, fill: colourOf(task) }),
    svgElement("text", { x: x + NODE.width / 2, y: y + 16, "text-anchor": "middle", fill: "#14181f" }, label),
  );
}

function neighbourPicture(task, wanted, room) {
  const across = NODE.width + NODE.gap;
  const hops = room >= 5 * across ? 2 : 1;
  const columns = neighbourColumns(task, hops, wanted);
  const rows = Math.max(...columns.map((column) => column.length));
  const places = new Map();
  columns.forEach((members, column) => {
    const top = 4 + ((rows - members.length) * NODE.down) / 2;
    members.forEach((member, row) => places.set(member, { column, x: 4 + column * across, y: top + row * NODE.down }));
  });
  const links = [...places].flatMap(([b, to]) =>
    before(b)
      .filter((a) => places.get(a)?.column === to.column - 1)
      .map((a) => neighbourLink(a, b, places.get(a), to)),
  );
  const [width, height] = [2 * hops * across + NODE.width + 8, rows * NODE.down];
  const nodes = [...places].map(([member, place]) => neighbourNode(member, place));
  return svgElement("svg", { viewBox: `0 0 ${width} ${height}`, width, height, "font-size": 12 }, links, nodes);
}

class GraphPicture {
  /** `pick(shape, event)` selects what was clicked, and `select(tasks)` what a key leads to. */
  constructor(frame, pick, select) {
    Object.assign(this, { frame, pick, grouped: frame.dataset.shows === "groups", chosen: [] });
    this.shapes = new Shapes(frame.querySelector("svg"));
    this.shapes.listen(this.shapes.svg, pick);
    this.viewport = new Viewport(frame, (scale) => this.labelDots(scale));
    const zoom = (factor) => () => {
      this.viewport.zoom(factor);
      this.revealChosen();
    };
    const walk = (key) => () => {
      const task = this.chosen.length ? this.step(this.chosen.at(-1), key) : 0;
      if (task !== undefined) select([task]);
    };
    const keys = { "+": zoom(1.5), "=": zoom(1.5), "-": zoom(1 / 1.5), 0: zoom(0) };
    for (const [key, [across, down]] of Object.entries(ARROWS)) {
      keys[key] = walk(key);
      keys[`Shift+${key}`] = () => frame.scrollBy(80 * across, 80 * down);
    }
    onKeys(frame, keys);
    byId("graph-in").onclick = zoom(1.5);
    byId("graph-out").onclick = zoom(1 / 1.5);
    byId("graph-all").onclick = zoom(0);
  }

  /** The task that an arrow key leads to: along an edge, or up or down the column. */
  step(task, key) {
    if (key === "ArrowLeft") return data.critical[placeOnPath.get(task) - 1] ?? before(task)[0];
    if (key === "ArrowRight") return data.critical[placeOnPath.get(task) + 1] ?? followers[task][0];
    const way = key === "ArrowUp" ? -1 : 1;
    if (this.grouped) return allTasks[task + way];
    const own = this.shapes.nodes[task];
    const column = this.shapes.nodes.filter(({ x }) => Math.abs(x - own.x) < 1).sort((a, b) => a.y - b.y);
    return column[column.indexOf(own) + way]?.task;
  }

  /** Tasks that are drawn as dots get their numbers, and then their names, as the zoom makes room. */
  labelDots(scale) {
    if (this.viewport.labelled) return;
    const { svg, nodes } = this.shapes;
    const columns = new Set(nodes.map(({ x }) => Math.round(x))).size;
    const room = Math.min(...nodes.map(({ height }) => height)) * scale < 11 ? 0 : (this.viewport.width / columns) * scale;
    const detail = room >= 160 ? "names" : room >= 44 ? "numbers" : "";
    svg.style.setProperty("--label-size", `${11 / scale}px`);
    if (detail === (this.labels?.dataset.detail ?? "")) return;
    this.labels?.remove();
    const label = ({ task, x, y, width }) =>
      svgElement("text", { x: x + 0.7 * width, y }, `${task} ${detail === "names" ? nameOf(task).slice(0, 18) : ""}`);
    this.labels = svg.appendChild(svgElement("g", { class: "dot-labels", "data-detail": detail }, detail && nodes.map(label)));
  }

  revealChosen() {
    const shape = !this.grouped && this.shapes.nodes[this.chosen.at(-1)];
    if (shape) this.viewport.reveal(shape.node);
  }

  showNeighbours(chosen, isEdge) {
    const area = byId("neighbours");
    const pictures = (isEdge ? chosen.slice(1) : chosen).flatMap((task) => {
      const svg = neighbourPicture(task, chosen, area.clientWidth);
      new Shapes(svg).listen(svg, (shape, event) => {
        this.frame.focus({ preventScroll: true }); // so that the arrow keys go on from here
        this.pick(shape, event);
      });
      return [element("h3", {}, `Nearest to task ${task}`), svg];
    });
    area.replaceChildren(...pictures);
  }

  show({ chosen, reason }) {
    this.chosen = chosen;
    const path = reason?.path ?? [];
    if (this.grouped) this.showNeighbours(chosen, path.length === 2 && before(chosen[1]).includes(chosen[0]));
    const area = this.grouped ? byId("neighbours") : this.frame;
    const next = new Map(path.map((task, i) => [task, path[i + 1]]));
    for (const node of area.querySelectorAll(".node")) node.classList.toggle("chosen", chosen.includes(Number(node.dataset.task)));
    for (const link of area.querySelectorAll(".link")) {
      const [a, b] = link.dataset.edge.split("-").map(Number);
      link.classList.toggle("chosen", next.get(a) === b);
      link.classList.toggle("near", !this.grouped && chosen.length === 1 && [a, b].includes(chosen[0]));
      if (link.matches(".chosen, .near")) link.parentNode.querySelector(".node").before(link); // above the other edges
    }
    requestAnimationFrame(() => this.revealChosen());
  }
}
