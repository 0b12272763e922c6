// A picture that zooms and pans, and in which a click goes to the nearest task or edge.

const LEGIBLE = 11 / 12; // the least scale at which the picture's text is shown
const MOST_ZOOM = 12;
const REACH = 12; // pixels from a click to what it picks

const isDrag = (from, to) => Math.hypot(to.clientX - from.clientX, to.clientY - from.clientY) > 4;

/** An edge as points along it. Its path is a start and then, for each column, a line and a curve. */
function routeOf(link) {
  const numbers = link.querySelector("path").getAttribute("d").split("m")[0].match(/-?[\d.]+/g).map(Number);
  const points = [numbers.slice(0, 2)];
  for (let i = 2; i < numbers.length; i += 7) {
    const [x0, x1, y1, x2, y2, x3, y3] = numbers.slice(i, i + 7);
    const y0 = points.at(-1)[1];
    for (let step = 0; step <= 32; step += y0 === y3 ? 32 : 1) {
      const [t, s] = [step / 32, 1 - step / 32];
      const at = (a, b, c, d) => s ** 3 * a + 3 * s * s * t * b + 3 * s * t * t * c + t ** 3 * d;
      points.push([at(x0, x1, x2, x3), at(y0, y1, y2, y3)]);
    }
  }
  return points;
}

function distanceToRoute(points, x, y, reach) {
  let least = Infinity;
  for (let i = 1; i < points.length && points[i - 1][0] <= x + reach; i++) {
    if (points[i][0] < x - reach) continue;
    const [[x0, y0], [x1, y1]] = [points[i - 1], points[i]];
    const along = clamp(((x - x0) * (x1 - x0) + (y - y0) * (y1 - y0)) / ((x1 - x0) ** 2 + (y1 - y0) ** 2 || 1), 0, 1);
    least = Math.min(least, Math.hypot(x0 + along * (x1 - x0) - x, y0 + along * (y1 - y0) - y));
  }
  return least;
}

/** The tasks and edges of one SVG element, by their place in it. */
class Shapes {
  constructor(svg) {
    this.svg = svg;
    this.nodes = [...svg.querySelectorAll(".node")].map((node) => {
      const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => node.querySelector("rect")[name].baseVal.value);
      return { node, task: Number(node.dataset.task), x: x + width / 2, y: y + height / 2, width, height };
    });
    this.links = [...svg.querySelectorAll(".link")].map((link) => ({ link, route: routeOf(link) }));
  }

  /** The task under the pointer, or else the nearest task or edge within reach. */
  nearest({ clientX, clientY }) {
    const toPicture = this.svg.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toPicture);
    let [best, least] = [null, REACH * toPicture.a];
    const consider = (shape, distance) => distance < least && ([best, least] = [shape, distance]);
    for (const shape of this.nodes) {
      consider(shape.node, Math.hypot(Math.max(Math.abs(x - shape.x) - shape.width / 2, 0), Math.max(Math.abs(y - shape.y) - shape.height / 2, 0)));
    }
    for (const { link, route } of this.links) consider(link, distanceToRoute(route, x, y, least));
    return best;
  }

  /** Follow the pointer in `area`, and hand what it clicks to `pick`. */
  listen(area, pick) {
    let [hovered, pressed] = [null, null];
    const hover = (shape) => {
      hovered?.classList.remove("hovered");
      (hovered = shape)?.classList.add("hovered");
      this.svg.style.cursor = shape ? "pointer" : "";
    };
    area.onpointermove = (event) => hover(event.buttons ? null : this.nearest(event));
    area.onpointerleave = () => hover(null);
    // A click's own coordinates are rounded to whole pixels, and edges can lie closer than that.
    area.onpointerdown = (event) => (pressed = event);
    area.onclick = (event) => {
      event.stopPropagation();
      const dragged = pressed && isDrag(pressed, event);
      const shape = pressed ? !dragged && this.nearest(pressed) : event.target.closest(".node, .link");
      if (shape) pick(shape, event);
      pressed = null;
    };
  }
}

class Viewport {
  /** `zoomed(scale)` is called whenever that changes. */
  constructor(frame, zoomed) {
    const svg = frame.querySelector("svg");
    const { width, height } = svg.viewBox.baseVal;
    Object.assign(this, { frame, svg, width, height, zoomed, labelled: svg.querySelector("text") !== null, untouched: true });
    this.listen();
    new ResizeObserver(() => this.untouched && this.setScale(this.labelled ? Math.max(this.fitting, LEGIBLE) : this.fitting)).observe(frame.parentNode);
  }

  /** The scale at which all of it shows. */
  get fitting() {
    return Math.min((this.frame.offsetWidth - 2) / this.width, (parseFloat(getComputedStyle(this.frame).maxHeight) - 2) / this.height, 1);
  }

  setScale(scale) {
    this.scale = clamp(scale, this.fitting, MOST_ZOOM);
    Object.assign(this.svg.style, { width: `${this.width * this.scale}px`, height: `${this.height * this.scale}px` });
    this.svg.classList.toggle("too-small", this.labelled && this.scale < LEGIBLE);
    this.zoomed(this.scale);
  }

  /** Zoom about a point of the window, by default the frame's middle. */
  zoom(factor, point) {
    const { frame, svg } = this;
    const [area, old] = [frame.getBoundingClientRect(), svg.getBoundingClientRect()];
    const { clientX, clientY } = point ?? { clientX: area.x + area.width / 2, clientY: area.y + area.height / 2 };
    this.untouched = false;
    this.setScale(this.scale * factor);
    const now = svg.getBoundingClientRect();
    frame.scrollBy(now.x + ((clientX - old.x) * now.width) / old.width - clientX, now.y + ((clientY - old.y) * now.height) / old.height - clientY);
  }

  /** Scroll the frame, and not the page, to a shape that is out of sight. */
  reveal(shape) {
    const [area, box] = [this.frame.getBoundingClientRect(), shape.getBoundingClientRect()];
    const needed = (low, high, from, to) => (low < from || high > to ? (low + high - from - to) / 2 : 0);
    this.frame.scrollBy(needed(box.left, box.right, area.left, area.right), needed(box.top, box.bottom, area.top, area.bottom));
  }

  listen() {
    const { frame } = this;
    let drag = null; // a finger scrolls the frame by itself, and so does its scroll bar
    frame.onpointerdown = ({ clientX, clientY, pointerType, target }) => {
      drag = pointerType === "mouse" && target !== frame ? { clientX, clientY, left: frame.scrollLeft, top: frame.scrollTop } : null;
    };
    frame.onpointermove = (event) => {
      if (!drag || event.buttons !== 1 || !(frame.hasPointerCapture(event.pointerId) || isDrag(drag, event))) return;
      frame.setPointerCapture(event.pointerId);
      frame.scrollTo(drag.left + drag.clientX - event.clientX, drag.top + drag.clientY - event.clientY);
    };
    frame.onpointerup = () => (drag = null);
    frame.onwheel = (event) => {
      // Until the picture is clicked, and with nothing left to zoom out of, the wheel scrolls the page.
      const wanted = document.activeElement === frame && (event.deltaY < 0 || this.scale > this.fitting);
      if (!(event.ctrlKey || wanted) || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / 300), event);
    };
  }
}
