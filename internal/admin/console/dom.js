"use strict";
// Building the page, and writing numbers. Text only ever enters as text nodes
// and attribute values, so no key can become markup.

const $ = (id) => document.getElementById(id);

// h("p.soft.small", {title: "…"}, "text", child) makes an element. The attributes are optional.
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = ["svg", "g", "rect", "title"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "width" && tag === "div") element.style.width = value;
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// show makes parent hold children, and changes only what differs. So a refresh
// keeps the focus, the selection and the scroll position. A child with a
// data-key is matched by it, so a focused button never comes to mean another key.
function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const spare = [...parent.childNodes];
  const kept = wanted.map((next) => {
    const i = spare.findIndex((old) => old.nodeName === next.nodeName && old.dataset?.key === next.dataset?.key);
    return i < 0 ? next : update(spare.splice(i, 1)[0], next);
  });
  spare.forEach((old) => old.remove());
  const focused = document.activeElement;
  kept.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
  if (focused !== document.activeElement) focused.focus({preventScroll: true});
}

function update(old, next) {
  if (old instanceof Text) {
    if (old.data !== next.data) old.data = next.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of next.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = next.onclick;
  show(old, [...next.childNodes]);
  return old;
}

// A heading that starts with # is of a column of numbers.
function table(headings, rows) {
  const align = (i) => (headings[i].startsWith("#") ? ".number" : "");
  return h("table",
    h("thead", h("tr", headings.map((text, i) => h("th" + align(i), {scope: "col"}, text.replace("#", ""))))),
    h("tbody", rows.map(([key, ...cells]) => h("tr", {"data-key": key}, cells.map((cell, i) => h("td" + align(i), {"data-label": headings[i].replace("#", "")}, cell))))));
}

// Lists of these names are shown whole.
const expanded = new Set();

// firstOf returns the first items of a long list, and a button that shows the rest.
function firstOf(name, items, most) {
  if (items.length <= most || expanded.has(name)) return [items];
  const onclick = () => {
    expanded.add(name);
    draw();
  };
  return [items.slice(0, most), h("p.more.soft.small", `${exact(most)} of ${exact(items.length)}`, link("Show all", name, onclick))];
}

const empty = (title, hint) => h("div.empty", h("strong", title), h("span", hint));
const pill = (tone, text) => h("span.pill." + tone, text);
const link = (text, about, onclick) => h("button.link", {type: "button", "aria-label": `${text} ${about}`, onclick}, text);

const exact = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3}).format;
const count = (n) => (n < 100000 ? exact(n) : compact(n));
const plural = (n, noun) => `${exact(n)} ${noun}${n === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const sum = (numbers = []) => numbers.reduce((a, b) => a + b, 0);
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const moment = (time) => new Date(time).toLocaleString("en-GB", {dateStyle: "medium", timeStyle: "medium"});

function span(ms) {
  const s = Math.max(Math.ceil(ms / 1000), 1), m = Math.round(s / 60), hours = Math.round(m / 60);
  if (s < 100) return `${s} s`;
  if (m < 100) return `${m} min`;
  return hours < 48 ? `${hours} h` : `${Math.round(hours / 24)} d`;
}
