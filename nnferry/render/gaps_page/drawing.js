// Draws a graph. Only the nodes in view are elements; from afar, all nodes of one colour are one path.
class Drawing {
  static LEGIBLE_SCALE = 0.35;
  static COLOURS = 6;

  nodes = [];
  #edges = [];
  #elements = new Map();
  #frame = 0;

  constructor(onTap) {
    const redraw = () => (this.#frame ||= requestAnimationFrame(() => this.#draw()));
    this.viewport = new Viewport(byId("canvas"), byId("minimap"), redraw, (point) => onTap(this.#nodeAt(point)));
  }

  load(graph) {
    this.nodeHeight = graph.nodeHeight;
    this.nodes = graph.nodes.map(([kind, name, op, title, shape, x, y, width, inputs, outputs, attributes], index) => {
      const box = {left: x - width / 2, top: y - graph.nodeHeight / 2, width, height: graph.nodeHeight};
      return {index, kind, name, op, title, shape, x, y, box, inputs, outputs, attributes, above: [], below: []};
    });
    this.#edges = graph.edges.map(([a, b, ...route]) => this.#edge(this.nodes[a], this.nodes[b], route));
    for (const {from, to} of this.#edges) {
      from.below.push(to);
      to.above.push(from);
    }
    this.viewport.extent = {width: graph.width, height: graph.height};
    // The minimap stretches the drawing, but a chain of nodes must not fill it.
    const margin = Math.max(graph.width * 0.1, 150);
    byId("minimap").setAttribute("viewBox", `${-margin} -20 ${graph.width + 2 * margin} ${graph.height + 40}`);
  }

  // `styleOf` gives a node's class and the text of its badge.
  colour(styleOf) {
    const outlines = new Map();
    for (const node of this.nodes) {
      [node.style, node.badge] = styleOf(node);
      outlines.set(node.style, (outlines.get(node.style) ?? "") + this.#outline(node, 0));
    }
    const gapsOnTop = [...outlines].sort(([a], [b]) => isGap(a) - isGap(b));
    const boxes = () => gapsOnTop.map(([style, d]) => svg("path", {class: `boxes ${style}`, d}));
    const edges = svg("path", {class: "edge", d: this.#edges.map((edge) => edge.d).join("")});
    byId("far").replaceChildren(edges, ...boxes());
    byId("minimap").firstElementChild.replaceChildren(...boxes());
    for (const element of this.#elements.values()) element.remove();
    this.#elements.clear();
    this.viewport.onChange();
  }

  mark(selected, matches) {
    const touching = this.#edges.filter(({from, to}) => from === selected || to === selected);
    byId("marks").replaceChildren(
      svg("path", {class: "edge", d: touching.map((edge) => edge.d).join("")}),
      svg("path", {class: "match", d: matches.map((node) => this.#outline(node, 4)).join("")}),
      svg("path", {class: "selected", d: selected ? this.#outline(selected, 4) : ""}),
    );
  }

  #outline({box}, margin) {
    const [width, height] = [box.width + 2 * margin, box.height + 2 * margin];
    return `M${box.left - margin} ${box.top - margin}h${width}v${height}h${-width}z`;
  }

  #edge(from, to, route) {
    const [start, end] = [from.y + this.nodeHeight / 2, to.y - this.nodeHeight / 2];
    const isLong = !route.length && Math.abs(end - start) > 2 * this.nodeHeight;
    // An edge that was too long for the layout bows out to the side.
    const bow = isLong ? Math.min(Math.abs(end - start) / 4, 400) : 0;
    const lean = (node, other) => node.x + clamp((other.x - node.x) / 4, -node.box.width / 3, node.box.width / 3);
    const [x0, x1, middle] = [lean(from, to), lean(to, from), (start + end) / 2];
    const controls = isLong ? [x0 + bow, start, x1 + bow, end] : [x0, middle, x1, middle];
    const points = route.length ? route : [x0, start, ...controls, x1, end];
    const xs = points.filter((_, index) => index % 2 === 0);
    const left = Math.min(...xs);
    const box = {left, top: Math.min(start, end), width: Math.max(...xs) - left, height: Math.abs(end - start)};
    return {from, to, box, isLong, d: `M${points.slice(0, 2).join(" ")}C${points.slice(2).join(" ")}`};
  }

  #nodeAt({x, y}) {
    const reach = 4 / this.viewport.scale;
    const distance = (node) => Math.hypot(node.x - x, node.y - y);
    const near = {left: x - reach, top: y - reach, width: 2 * reach, height: 2 * reach};
    return this.nodes.filter((node) => overlap(node.box, near)).sort((a, b) => distance(a) - distance(b))[0];
  }

  #nodeElement(node) {
    const {left, top, width, height} = node.box;
    return svg(
      "g",
      {class: `node ${node.style}`, transform: `translate(${left} ${top})`},
      svg("title", {}, node.name),
      svg("rect", {width, height, rx: node.kind === "node" ? 5 : 16}),
      svg("text", {x: 10, y: 17}, node.title),
      svg("text", {x: 10, y: 32, class: "shape"}, node.shape),
      svg("text", {x: width - 7, y: 16, class: "badge"}, node.badge),
    );
  }

  #draw() {
    this.#frame = 0;
    const {shown, scale} = this.viewport;
    const isLegible = scale >= Drawing.LEGIBLE_SCALE;
    byId("scene").setAttribute("transform", `scale(${scale}) translate(${-shown.left} ${-shown.top})`);
    byId("far").toggleAttribute("hidden", isLegible);
    filled(byId("window"), {x: shown.left, y: shown.top, width: shown.width, height: shown.height}, []);
    const inView = new Set(isLegible ? [...this.#edges, ...this.nodes].filter(({box}) => overlap(box, shown)) : []);
    for (const [item, element] of this.#elements) {
      if (inView.delete(item)) continue;
      element.remove();
      this.#elements.delete(item);
    }
    for (const item of inView) {
      const element = item.d ? svg("path", {class: item.isLong ? "edge long" : "edge", d: item.d}) : this.#nodeElement(item);
      byId(item.d ? "edges" : "nodes").append(element);
      this.#elements.set(item, element);
    }
  }
}

function overlap(a, b) {
  return a.left <= b.left + b.width && b.left <= a.left + a.width && a.top <= b.top + b.height && b.top <= a.top + a.height;
}
