// Builds elements. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const short = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(3))) : "undefined");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
// For labels, and never for what a user or a model wrote.
const arrows = (text) => text.replace(new RegExp(data.look.arrow, "g"), "→");
const oneLine = (text) => text.replaceAll("\n", "↵").replace(/^ +$/, "␣");

const storedPicture = (number) => `data:image/jpeg;base64,${byId(`store-${number}`).textContent}`;

function storedValue(number) {
  const bytes = Uint8Array.from(atob(byId(`store-${number}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// The lowest and the highest of some numbers, leaving out the undefined ones.
function extent(values) {
  return values.filter(Number.isFinite).reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}

function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Replaces an element's children, and frees the charts among them.
function replace(parent, ...children) {
  parent.querySelectorAll(".chart").forEach(freeChart);
  parent.replaceChildren(...el("div", {}, ...children).childNodes);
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

// The copy command works where navigator.clipboard does not: over plain HTTP, and in a notebook.
function copyButton(label, text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const button = el("button", {}, label);
  button.onclick = () => {
    document.addEventListener("copy", fill);
    button.textContent = document.execCommand("copy") ? "Copied" : "Not allowed here";
    document.removeEventListener("copy", fill);
    setTimeout(() => (button.textContent = label), 1500);
  };
  return button;
}

function table({ columns, rows, numeric, csv }) {
  const cell = (tag, text, column) => {
    if (!numeric[column]) return el(tag, {}, column === 0 || tag === "th" ? arrows(text) : text);
    const [value, interval] = tag === "td" ? text.split(/(?= \[)/) : [text];
    return el(`${tag}.number`, {}, value, interval && el("span.interval", {}, interval));
  };
  const line = (tag, row) => el("tr", {}, row.map((text, column) => cell(tag, text, column)));
  const body = el("table", {}, el("thead", {}, line("th", columns)), rows.map((row) => line("td", row)));
  if (!rows.length) return {};
  return { body: el("div.sideways", {}, body), csv: () => csv };
}
