// Builds elements. Text only ever enters the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const stored = (number) => JSON.parse(byId(`store-${number}`).textContent);
const short = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(3))) : "undefined");
const warm = (share) => `rgba(230, 130, 0, ${0.8 * share})`;

function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function press(buttons, chosen) {
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
}

// A row of buttons of which one is pressed.
function chooser(labels, choose, first = 0) {
  const pick = (index) => {
    press(buttons, index);
    choose(index);
  };
  const buttons = labels.map((label, i) => el("button", { onclick: () => pick(i) }, label));
  press(buttons, first);
  return el("div.chips", {}, buttons);
}

function legend(low, high, colours, unit) {
  const ramp = el("span.ramp", { style: `background: linear-gradient(to right, ${colours})` });
  return el("p.quiet", {}, short(low), ramp, `${short(high)}  ${unit}`);
}

function table({ columns, rows, numeric }) {
  const cell = (tag, text, column) => {
    if (!numeric[column]) return el(tag, {}, text);
    const [value, interval] = tag === "td" ? text.split(/(?= \[)/) : [text];
    return el(`${tag}.number`, {}, value, interval && el("span.interval", {}, interval));
  };
  const line = (tag, row) => el("tr", {}, row.map((text, column) => cell(tag, text, column)));
  return el("table", {}, line("th", columns), rows.map((row) => line("td", row)));
}

function wordGrid(piece) {
  const top = piece.values.flat().reduce((a, b) => Math.max(a, b), 0) || 1;
  const cell = (value, text) =>
    el("td", { title: `${value} ${piece.unit}`, style: `background: ${warm(value / top)}` }, oneLine(text));
  const corner = `${piece.row_label} / ${piece.column_label}`;
  const header = el("tr", {}, [corner, ...piece.columns].map((name) => el("th", {}, name)));
  const rows = piece.rows.map((name, r) =>
    el("tr", {}, el("th", {}, oneLine(name)), piece.values[r].map((v, c) => cell(v, piece.text[r][c]))),
  );
  const key = legend(0, top, `${warm(0)}, ${warm(1)}`, piece.unit);
  return el("div", {}, el("div.scroll", {}, el("table.words", {}, header, rows)), key);
}

function oneLine(text) {
  return text.replaceAll("\n", "↵").replace(/^ +$/, "␣");
}

function colouredText(piece) {
  const top = Math.max(...piece.values) || 1;
  const below = el("div");
  const pick = (index) => {
    press(tokens, index);
    const curves = piece.curves?.[index];
    if (curves) replace(below, el("h3", {}, curves.title), chart(curves));
  };
  const tokens = piece.tokens.map((token, index) =>
    el("span", {
      role: "button",
      tabIndex: 0,
      title: `${short(piece.values[index])} ${piece.unit}`,
      style: `background: ${warm(Math.max(piece.values[index], 0) / top)}`,
      onclick: () => pick(index),
      onkeydown: (event) => event.key === "Enter" && pick(index),
    }, token),
  );
  pick(piece.values.indexOf(Math.max(...piece.values)));
  const key = legend(0, top, `${warm(0)}, ${warm(1)}`, piece.unit);
  return el("div", {}, el("div.tokens", {}, tokens), key, below);
}

function body(piece, sample) {
  if (piece.kind === "table") return table(piece);
  if (piece.kind === "text") return colouredText(piece);
  if (piece.kind === "overlay") return sample ? overlay(piece, sample) : "";
  return piece.kind === "grid" && piece.text ? wordGrid(piece) : chart(piece);
}

// A piece comes from a plugin. A fault in it must not cost the rest of the page.
function bodyOrFault(piece, sample) {
  try {
    return body(piece, sample);
  } catch (error) {
    return el("p.note", {}, `This piece could not be drawn: ${error.message}`);
  }
}

// A card for each piece; charts that name one figure share a card.
function cards(pieces, sample) {
  const figures = new Map();
  for (const piece of pieces) {
    const key = piece.figure || piece;
    figures.set(key, [...(figures.get(key) ?? []), piece]);
  }
  const titled = (piece) =>
    [el("h3", {}, piece.title), bodyOrFault(piece, sample), piece.caption && el("p.quiet", {}, piece.caption)];
  return [...figures.values()].map((panels) => {
    const [first] = panels;
    if (first.figure) {
      const all = panels.map((panel) => el("div", {}, titled(panel)));
      return el("section.card.wide", {}, el("h3", {}, first.figure), el("div.panels", {}, all));
    }
    const wide = first.words || first.text || first.columns?.length > (first.kind === "table" ? 5 : 6) ||
      (first.kind === "overlay" && sample?.media.flatMap((media) => media.frames).length > 1);
    return el(wide ? "section.card.wide" : first.kind === "grid" ? "section.card.grid" : "section.card", {}, titled(first));
  });
}
