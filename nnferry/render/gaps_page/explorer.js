// Finding, selecting and describing the nodes of one model on one back end.
class Explorer {
  static MAX_RESULTS = 40;
  static ZOOM_STEP = 1.6;

  #drawing = new Drawing((node) => this.#select(node, this.#viewport.scale < Drawing.LEGIBLE_SCALE));
  #viewport = this.#drawing.viewport;
  #graph;
  #target;
  #selected;
  #matches; // null while nothing is searched for: then the steps go from gap to gap

  constructor(onSelect) {
    this.onSelect = onSelect;
    const actions = {
      previous: () => this.#step(-1),
      next: () => this.#step(1),
      "zoom-in": () => this.#viewport.zoom(Explorer.ZOOM_STEP),
      "zoom-out": () => this.#viewport.zoom(1 / Explorer.ZOOM_STEP),
      fit: () => this.#viewport.fit(),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
    byId("colouring").addEventListener("change", () => this.#colour());
    byId("search").addEventListener("input", () => this.#search());
    // Safari does not focus a button, so the list would close before the click.
    byId("results").addEventListener("mousedown", (event) => event.preventDefault());
    addEventListener("keydown", (event) => this.#key(event, actions));
  }

  // Another back end for the same model keeps the view, so that the two can be compared.
  show(graph, target, selectedIndex) {
    const isNew = graph !== this.#graph;
    [this.#graph, this.#target] = [graph, target];
    if (isNew) this.#drawing.load(graph);
    const nodes = this.#drawing.nodes;
    for (const node of nodes) {
      const [index, partition, ...causes] = target.rows[target.nodes[node.index]];
      const [, status, reason] = target.cases[index] ?? [];
      Object.assign(node, {case: index, status, reason, partition, causes});
    }
    byId("search").value = "";
    this.#colour();
    this.#setMatches(null);
    const selected = nodes[selectedIndex];
    if (isNew) this.#start();
    this.#select(selected, isNew || selected !== this.#selected);
  }

  showAll(isWanted) {
    byId("search").value = "";
    this.#setMatches(this.#drawing.nodes.filter(isWanted));
    this.#select(this.#matches[0], true);
    byId("explorer").scrollIntoView({block: "nearest"});
  }

  #start() {
    const [gap] = this.#stops;
    const first = gap ?? this.#drawing.nodes[0];
    if (!first || this.#viewport.fittingScale > 0.55) return this.#viewport.fit();
    this.#viewport.moveTo(first.x, first.y, 0.85);
    const highest = this.#viewport.shown.height / 2 - Viewport.MARGIN;
    this.#viewport.moveTo(first.x, Math.max(first.y, highest));
  }

  get #stops() {
    return this.#matches ?? this.#drawing.nodes.filter((node) => isGap(node.status));
  }

  #colour() {
    const byStatus = byId("colouring").value === "status";
    const groups = new Map();
    this.#drawing.colour((node) => {
      if (!node.status) return ["port", ""];
      const [style, badge, label] = placeOf(node);
      const group = byStatus ? [node.status, node.status] : [style, label];
      node.group = group[1];
      groups.set(node.group, {style: group[0], order: byStatus ? 0 : node.partition ?? 0});
      return [group[0], badge];
    });
    // The colours repeat, so the key shows one round of them.
    const keys = [...groups].sort(([, a], [, b]) => a.order - b.order);
    const shown = keys.filter(([, {order}]) => order <= Drawing.COLOURS).map(([label, {style}]) => {
      const click = () => this.showAll((node) => node.group === label);
      return html("li", {}, html("button", {class: `chip ${style}`, click}, label));
    });
    const more = keys.length - shown.length;
    byId("key").replaceChildren(...shown, ...(more ? [html("li", {}, `and ${more} more`)] : []));
  }

  #search() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const phrase = words.join(" ");
    const has = (node) => {
      const texts = [node.name, node.op, node.status, ...[...node.inputs, ...node.outputs].map(([name]) => name)];
      const text = texts.join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const rank = ({name, op}) => {
      const [ownName, ownOp] = [name.toLowerCase(), op.toLowerCase()];
      return [ownName === phrase, ownOp === phrase, `${ownName} ${ownOp}`.includes(phrase), true].indexOf(true);
    };
    this.#setMatches(words.length ? this.#drawing.nodes.filter(has).sort((a, b) => rank(a) - rank(b)) : null);
    this.#select(undefined);
  }

  #setMatches(matches) {
    this.#matches = matches;
    const results = (matches ?? []).slice(0, Explorer.MAX_RESULTS).map((node) => {
      const click = () => {
        this.#select(node, true);
        byId("canvas").focus();
      };
      const parts = [node.op, html("small", {}, node.name), node.status && chip(node.status)];
      return html("li", {}, html("button", {click}, parts));
    });
    const more = (matches?.length ?? 0) - results.length;
    byId("results").replaceChildren(...results, ...(more ? [html("li", {}, html("p", {}, `and ${more} more`))] : []));
    byId("results").hidden = !results.length || !byId("search").value;
  }

  #step(direction) {
    const stops = this.#stops;
    const at = stops.indexOf(this.#selected);
    const next = at < 0 ? stops.at(direction > 0 ? 0 : -1) : stops.at((at + direction) % stops.length);
    byId("results").hidden = true;
    if (next) this.#select(next, true);
  }

  #select(node, isCentred) {
    this.#selected = node;
    const stops = this.#stops;
    const at = stops.indexOf(node);
    const total = this.#matches ? `${stops.length} found` : counted(stops.length, "gap");
    byId("count").value = at < 0 ? total : `${at + 1} of ${total}`;
    byId("previous").disabled = byId("next").disabled = !stops.length;
    this.#drawing.mark(node, this.#matches ?? []);
    const card = byId("node");
    card.hidden = !node;
    card.replaceChildren(...(node ? this.#description(node) : []));
    if (node && isCentred) {
      const scale = Math.max(this.#viewport.scale, 0.85);
      const covered = getComputedStyle(card).position === "absolute" ? card.offsetWidth : 0;
      this.#viewport.moveTo(node.x + covered / 2 / scale, node.y, scale);
    }
    this.onSelect(node?.index);
  }

  #description(node) {
    const list = (title, items) => (items.length ? [html("h3", {}, title), html("ul", {}, items)] : []);
    const tensor = ([name, type]) => html("li", {}, name, html("code", {}, type));
    const neighbour = (other) => html("li", {}, link(`${other.op} ${other.name}`, () => this.#select(other, true)));
    const facts = node.status && [
      ["Status", chip(node.status)],
      [node.status === "native" ? "Runs as" : "Reason", node.reason],
      ["Partition", placeOf(node)[3]],
      ...node.causes.map((index) => [`Cause ${index + 1}`, this.#target.causes[index][1]]),
    ];
    return [
      html("button", {class: "close", "aria-label": "Close", click: () => this.#select(undefined)}, "\u00d7"),
      html("h2", {}, node.op),
      html("code", {}, node.name),
      html("dl", {}, terms(facts || [])),
      ...list("Inputs", node.inputs.map(tensor)),
      ...list("Outputs", node.outputs.map(tensor)),
      ...list("Attributes", node.attributes ? [html("li", {}, node.attributes)] : []),
      ...list("Comes after", node.above.map(neighbour)),
      ...list("Goes to", node.below.map(neighbour)),
    ];
  }

  #walk(right, down) {
    const from = this.#selected;
    if (!from) return this.#viewport.pan(80 * right, 80 * down);
    const beside = this.#drawing.nodes.filter((node) => node.y === from.y && (node.x - from.x) * right > 0);
    const distance = (node) => Math.hypot(node.x - from.x, node.y - from.y);
    const [nearest] = [...(right ? beside : down > 0 ? from.below : from.above)].sort((a, b) => distance(a) - distance(b));
    if (nearest) this.#select(nearest, true);
  }

  #key(event, actions) {
    if (!byId("explorer").checkVisibility() || event.ctrlKey || event.metaKey || event.altKey) return;
    const inSearch = {
      Enter: () => this.#step(event.shiftKey ? -1 : 1),
      ArrowDown: () => this.#step(1),
      ArrowUp: () => this.#step(-1),
      Escape: () => byId("canvas").focus(),
    };
    const anywhere = {
      "/": () => byId("search").select(),
      n: actions.next,
      p: actions.previous,
      "+": actions["zoom-in"],
      "=": actions["zoom-in"],
      "-": actions["zoom-out"],
      0: actions.fit,
      Escape: () => this.#select(undefined),
    };
    const onCanvas = {
      ArrowLeft: () => this.#walk(-1, 0),
      ArrowRight: () => this.#walk(1, 0),
      ArrowUp: () => this.#walk(0, -1),
      ArrowDown: () => this.#walk(0, 1),
      Enter: () => this.#selectMiddle(),
    };
    const keys = {search: inSearch, canvas: {...anywhere, ...onCanvas}}[event.target.id] ?? anywhere;
    if (!keys[event.key] || event.target.tagName === "SELECT") return;
    event.preventDefault();
    keys[event.key]();
  }

  #selectMiddle() {
    const distance = (node) => Math.hypot(node.x - this.#viewport.x, node.y - this.#viewport.y);
    this.#select(this.#selected ?? [...this.#drawing.nodes].sort((a, b) => distance(a) - distance(b))[0], true);
  }
}

// Where a node runs: its class, its badge, its name in the key, and the same at more length.
function placeOf({status, partition}) {
  if (status === "missing") return ["missing", "\u2715", "missing", "outside the back end"];
  if (status === "unknown") return ["unknown", "?", "unknown", "counted as outside the back end"];
  if (partition === null) return ["folded", "", "folded away", "none: it is folded away, or into another node"];
  if (partition === 0) return ["outside", "\u2715", "outside", "outside the back end, as part of a node that it lacks"];
  return [`partition-${(partition - 1) % Drawing.COLOURS}`, `P${partition}`, `partition ${partition}`, `${partition}`];
}
