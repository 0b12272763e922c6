// The selection in the graph's picture. When that shows only groups, a second picture shows the
// selected task's neighbours, so that any graph can be walked one task at a time.

const HOPS = 2;
const NODE = { width: 136, height: 24, across: 190, down: 32, most: 7 };

/** Columns of tasks: those up to HOPS edges before, the task itself, and those after. */
function neighbourColumns(task) {
  const seen = new Set([task]);
  const walk = (next) => {
    const columns = [[task]];
    while (columns.length <= HOPS) {
      const found = [...new Set(columns.at(-1).flatMap(next))].filter((other) => !seen.has(other));
      found.sort((a, b) => placeOnPath.has(b) - placeOnPath.has(a));
      columns.push(found.slice(0, NODE.most).sort((a, b) => a - b));
      for (const other of columns.at(-1)) seen.add(other);
    }
    return columns.slice(1);
  };
  return [...walk(before).reverse(), [task], ...walk((other) => followers[other])];
}

function neighbourLink(a, b, from, to) {
  const [x0, y0, x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2, to.x, to.y + NODE.height / 2];
  const d = `M${x0} ${y0}C${(x0 + x1) / 2} ${y0} ${(x0 + x1) / 2} ${y1} ${x1} ${y1}m-5 -3.5l5 3.5l-5 3.5`;
  return svgElement(
    "g",
    { class: isCritical(a, b) ? "link critical" : "link", "data-edge": `${a}-${b}`, fill: "none" },
    svgElement("path", { d, class: "line" }),
    svgElement("path", { d, stroke: "transparent", "stroke-width": 8 }),
  );
}

function neighbourNode(task, { x, y }) {
  const letters = [...`${task} ${nameOf(task)}`];
  const label = letters.length > 19 ? `${letters.slice(0, 18).join("")}…` : letters.join("");
  const outline = placeOnPath.has(task) ? { stroke: themeColour("critical"), "stroke-width": 2 } : {};
  return svgElement(
    "g",
    { class: "node", "data-task": task },
    svgElement("title", {}, nameOf(task)),
    svgElement("rect", { x, y, width: NODE.width, height: NODE.height, rx: 7, fill: colourOf(task), ...outline }),
    svgElement("text", { x: x + NODE.width / 2, y: y + 16, "text-anchor": "middle", fill: "#14181f" }, label),
  );
}

function neighbourPicture(task) {
  const columns = neighbourColumns(task);
  const rows = Math.max(...columns.map((column) => column.length));
  const places = new Map();
  columns.forEach((members, column) => {
    const top = 4 + ((rows - members.length) * NODE.down) / 2;
    members.forEach((member, row) => places.set(member, { column, x: 4 + column * NODE.across, y: top + row * NODE.down }));
  });
  const links = [...places].flatMap(([b, to]) =>
    before(b)
      .filter((a) => places.get(a)?.column === to.column - 1)
      .map((a) => neighbourLink(a, b, places.get(a), to)),
  );
  const [width, height] = [2 * HOPS * NODE.across + NODE.width + 8, rows * NODE.down];
  const nodes = [...places].map(([member, place]) => neighbourNode(member, place));
  return svgElement("svg", { viewBox: `0 0 ${width} ${height}`, width, height, "font-size": 12 }, links, nodes);
}

function showInGraph(selection) {
  let picture = byId("graph");
  if (picture.dataset.shows === "groups") {
    const task = selection.at(-1);
    picture = byId("neighbours");
    picture.replaceChildren(element("h3", {}, `Nearest to task ${task}`), neighbourPicture(task));
  }
  for (const node of picture.querySelectorAll(".chosen, .near")) node.classList.remove("chosen", "near");
  if (selection.length === 1 && picture.id === "graph") {
    for (const link of picture.querySelectorAll(`[data-edge^="${selection}-"], [data-edge$="-${selection}"]`)) {
      link.classList.add("near");
    }
  }
  const selectors = [`[data-edge="${selection.join("-")}"]`, ...selection.map((task) => `[data-task="${task}"]`)];
  for (const node of picture.querySelectorAll(selectors.join())) node.classList.add("chosen");
}
