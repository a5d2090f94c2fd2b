// The address chooses the view: the matrix, #model=0 for its operators, or #model=0&target=3&node=12 for a cell.
const {strings, models: stored} = JSON.parse(byId("data").textContent);
const models = restored(stored);
const explorer = new Explorer((node) => history.replaceState(null, "", address({...place(), op: undefined, node})));
let matrixScroll = 0;

function restored(item) {
  if (typeof item === "string") return strings[item];
  if (Array.isArray(item)) return item.map(restored);
  if (item === null || typeof item !== "object") return item;
  return Object.fromEntries(Object.entries(item).map(([key, value]) => [key, restored(value)]));
}

function place() {
  const pairs = [...new URLSearchParams(location.hash.slice(1))];
  return Object.fromEntries(pairs.map(([key, value]) => [key, Number.parseInt(value)]));
}

function address(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value >= 0))}`;
}

function route() {
  const at = place();
  const model = models[at.model];
  const target = model?.targets[at.target];
  const wasMatrix = !byId("overview").hidden;
  if (wasMatrix) matrixScroll = scrollY;
  byId("overview").hidden = Boolean(model);
  byId("bar").hidden = !model;
  byId("model").hidden = !model || Boolean(target);
  byId("cell").hidden = !target;
  scrollTo(0, model ? 0 : matrixScroll);
  if (!model) return;
  const choices = model.targets.map(({name, status}, index) => new Option(`${name}: ${status}`, index));
  byId("targets").replaceChildren(new Option("All back ends", -1), ...choices);
  byId("models").value = at.model;
  byId("targets").value = target ? at.target : -1;
  if (target) showCell(model, target, at);
  else showModel(model, at.model);
  if (target && wasMatrix) byId("verdict").focus({preventScroll: true});
}

function showModel(model, index) {
  const worstFirst = ["missing", "unknown", "rewritten", "native"];
  const operators = [...new Set(model.targets[0].cases.map(([op]) => op))];
  const rows = operators.map((op) => {
    const cells = model.targets.map((target, number) => {
      const cases = target.cases.filter(([name]) => name === op);
      const status = worstFirst.find((wanted) => cases.some(([, status]) => status === wanted));
      const title = `${op} on ${target.name}: ${cases.map(([, status, text]) => `${status}, ${text}`).join("; ")}`;
      const href = address({model: index, target: number, op: target.cases.indexOf(cases[0])});
      return html("td", {}, html("a", {class: `cell ${status}`, href, title, "aria-label": title}, html("span", {}, status)));
    });
    const count = model.targets[0].cases.reduce((sum, [name, , , nodes]) => sum + (name === op ? nodes : 0), 0);
    const name = html("th", {scope: "row"}, html("span", {}, op), " ", html("small", {}, counted(count, "node")));
    return html("tr", {}, name, cells);
  });
  const columns = model.targets.map(({name, title}) => html("th", {scope: "col", title}, html("span", {}, name)));
  const head = html("thead", {}, html("tr", {}, html("th", {}, "Operator"), columns));
  byId("model").querySelector("h1").textContent = model.heading;
  byId("model").querySelector("table").replaceChildren(head, html("tbody", {}, rows));
  filterOperators();
}

function filterOperators() {
  const rows = [...byId("model").querySelectorAll("tbody tr")];
  const wanted = byId("operator").value.trim().toLowerCase();
  for (const row of rows) {
    const isNamed = row.querySelector("span").textContent.toLowerCase().includes(wanted);
    row.hidden = !isNamed || (byId("gaps-only").checked && !row.querySelector(".missing, .unknown"));
  }
  byId("no-operator").hidden = rows.some((row) => !row.hidden);
}

function showCell(model, target, at) {
  const pointer = (text, isWanted, hasNodes) => (hasNodes ? link(text, () => explorer.showAll(isWanted)) : text);
  const causes = target.causes.map(([kind, summary, status, extent, command], index) => {
    const isDrawn = target.rows.some(([, , ...causes]) => causes.includes(index));
    return html(
      "li",
      {},
      html("h2", {}, `${index + 1}. ${kind[0].toUpperCase()}${kind.slice(1)}`, chip(status)),
      html("p", {}, summary),
      html("p", {}, pointer(extent, (node) => node.causes.includes(index), isDrawn)),
      command && html("code", {}, wholeWords(command)),
    );
  });
  const cases = ["missing", "unknown", "rewritten", "native"].flatMap((wanted) =>
    target.cases.flatMap(([op, status, text, count], index) => {
      const name = pointer(op, (node) => node.case === index, target.rows.some(([row]) => row === index));
      const cells = [html("th", {}, name, html("small", {}, text)), html("td", {}, count), html("td", {}, chip(status))];
      return status === wanted ? [html("tr", {}, cells)] : [];
    }),
  );
  byId("subject").textContent = `${model.heading} on ${target.title}`;
  byId("verdict").replaceChildren(...wholeWords(target.verdict));
  byId("verdict").className = target.status;
  byId("causes").replaceChildren(...causes);
  byId("figures").replaceChildren(...terms(target.figures));
  byId("operators").replaceChildren(...cases);
  byId("notes").replaceChildren(...target.notes.map((note) => html("li", {}, note)));
  byId("side").scrollTop = 0;
  byId("undrawn").textContent = model.undrawn;
  byId("undrawn").hidden = Boolean(model.graph);
  byId("explorer").hidden = !model.graph;
  if (!model.graph) return;
  explorer.show(model.graph, target, at.node);
  if (at.op >= 0) explorer.showAll((node) => node.case === at.op);
}

byId("models").append(...models.map(({name}, index) => new Option(name, index)));
byId("models").addEventListener("change", (event) => {
  location.hash = address({model: event.target.value, target: place().target});
});
byId("targets").addEventListener("change", (event) => {
  location.hash = address({...place(), target: event.target.value});
});
byId("model").addEventListener("input", filterOperators);
addEventListener("hashchange", route);
route();
