// Text from a model enters the page only through these, as text nodes.
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);

const chip = (status) => html("span", {class: `chip ${status}`}, status);
const link = (text, click) => html("button", {class: "link", click}, text);
// A line never breaks at the hyphens of a flag.
const wholeWords = (text) => text.split(/(?<= )/).map((word) => html("span", {class: "word"}, word));
const terms = (pairs) => pairs.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isGap = (status) => status === "missing" || status === "unknown";
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
