// Making elements and formatting numbers. Strings always become text nodes, never markup.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svgElement = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...children) => element("span", { class: "note" }, children);
const userText = (text) => element("span", { class: "name" }, text);
const swatch = (colour) => element("i", { class: "swatch", style: `background:${colour}` });

const themeColours = new Map(); // emptied when the theme changes

/** One of the style sheet's colours, for a canvas, which knows nothing of light-dark(). */
function themeColour(name) {
  if (!themeColours.has(name)) {
    const probe = document.body.appendChild(element("i", { style: `color:var(--${name})` }));
    themeColours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return themeColours.get(name);
}

/** Size a canvas in CSS pixels, and return a context that draws sharply in them. */
function sharpContext(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const ascending = (values) => [...new Set(values)].sort((a, b) => a - b);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Bind keys such as "+", "Enter" or "Shift+Enter". Those with Ctrl, Alt or Meta stay the browser's. */
function onKeys(target, actions) {
  target.onkeydown = (event) => {
    const action = actions[event.shiftKey && event.key.length > 1 ? `Shift+${event.key}` : event.key];
    if (!action || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  };
}

/** Nanoseconds, to three digits, or to as many as will show a difference of `resolution`. */
function duration(ns, resolution = 0) {
  const units = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]];
  const [unit, scale] = units.find(([, size]) => ns >= size) ?? ["ns", 1];
  const digits = resolution && ns ? Math.ceil(Math.log10(ns / resolution)) + 1 : 3;
  return ns ? `${Number((ns / scale).toPrecision(clamp(digits, 3, 15)))} ${unit}` : "0";
}

/** The first index below `length` that passes a test which, once true, stays true. */
function firstWhere(length, test) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
