// Lays out SVG for a saved figure, and the keys that the page shares with it.
// A block is { node, width, height }, in pixels of which 96 make an inch.

const [COLUMN, TWO_COLUMNS] = data.look.inches.map((inches) => inches * 96);
const PRINT_FONT = { family: "Helvetica, Arial, sans-serif", size: 9.5 };
const ruler = document.createElement("canvas").getContext("2d");

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

const block = (width, height, ...children) => ({ width, height, node: svg("g", {}, ...children) });

// `fill` is the colour behind it.
function textBlock(text, fill, padding = 0) {
  ruler.font = `${PRINT_FONT.size}px ${PRINT_FONT.family}`;
  const [width, height] = [ruler.measureText(text).width + 2 * padding, 14];
  // XML cannot hold control characters.
  const words = svg("text", { x: padding, y: 10 }, text.replace(/[\x00-\x1f\ufffe\uffff]/g, " "));
  words.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
  return block(width, height, ...(fill ? [svg("rect", { width, height: height - 1, fill })] : []), words);
}

// Sets blocks from left to right, in lines of at most `width`. One that `breaks` ends its line.
function inLines(blocks, width = Infinity, gap = 0) {
  let [x, top, right, bottom] = [0, 0, 0, 0];
  const placed = blocks.filter(Boolean).map((item, index, all) => {
    if (index && (x + item.width > width + 0.01 || all[index - 1].breaks)) [x, top] = [0, bottom + gap / 2];
    const node = svg("g", { transform: `translate(${x} ${top})` }, item.node);
    [right, bottom] = [Math.max(right, x + item.width), Math.max(bottom, top + item.height)];
    x += item.width + gap;
    return node;
  });
  return block(right, bottom, ...placed);
}

const centred = (item, width) => inLines([block(Math.max(width - item.width, 0) / 2, 0), item]);
const stacked = (blocks, gap = 6) => inLines(blocks, 0, gap);

// A key is a list of texts, and of functions that each give a small block, such as a line's dash.

function lineSwatch(stroke, dash = "none") {
  const line = { x2: 24, y1: 7, y2: 7, stroke, "stroke-width": 2, "stroke-dasharray": dash };
  return () => block(24, 14, svg("line", line));
}

const boxSwatch = (look) => () => block(14, 14, svg("rect", { x: 1, y: 2, width: 12, height: 10, ...look }));

// `colourOf` takes a share from 0 to 1.
function rampKey(low, high, colourOf, unit, isClipped = false) {
  const step = (_, i) => svg("rect", { x: 4 * i, y: 3, width: 4, height: 8, fill: colourOf(i / 19) });
  const ramp = () => block(80, 14, ...Array.from({ length: 20 }, step));
  return [unit, short(low), ramp, `${isClipped ? "≥ " : ""}${short(high)}`];
}

function keyOnPage(key) {
  const swatch = ({ width, height, node }) => svg("svg", { width, height, "aria-hidden": true }, node);
  return el("span.key", {}, key.map((part) => (typeof part === "string" ? el("span", {}, part) : swatch(part()))));
}

function keysInPrint(keys, width) {
  const parts = (key) => key.map((part) => (typeof part === "string" ? textBlock(part) : part()));
  return inLines(keys.map((key) => inLines(parts(key), width, 4)), width, 10);
}
