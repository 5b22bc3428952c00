// Curves, bars and grids, drawn with Plotly when they come into view.

// Okabe and Ito's colours, with a dash each, for colour-blind readers.
const COLOURS = ["#1f8ad1", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"];
const DASHES = ["none", "7px,4px", "8px,3px,2px,3px", "2px,3px"];
const GREY = "#8a94a0";
// A line with no more points than this shows each of them.
const FEW_POINTS = 8;
const ON_PAPER = { ink: "#000", line: "#dfe3e8", card: "#fff" };
const PRINTED_WIDTH = 640;

const drawings = new WeakMap();
const nearView = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => {
    nearView.unobserve(target);
    const style = getComputedStyle(target);
    const [ink, line, card] = ["--ink", "--line", "--card"].map((name) => style.getPropertyValue(name));
    drawings.get(target)(target.clientWidth, { ink, line, card });
  }),
  { rootMargin: "600px" },
);
const redraw = (target) => nearView.observe(target);
const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => redraw(target)));
const shownCharts = () => [...document.querySelectorAll("main:not([hidden]) .chart")];
matchMedia("(prefers-color-scheme: dark)").onchange = () => shownCharts().forEach(redraw);
addEventListener("afterprint", () => shownCharts().forEach(redraw));
addEventListener("beforeprint", () => shownCharts().forEach((target) => {
  nearView.unobserve(target);
  drawings.get(target)(target.closest(".several") ? PRINTED_WIDTH / 2 : PRINTED_WIDTH, ON_PAPER);
}));

function freeChart(target) {
  nearView.unobserve(target);
  resized.unobserve(target);
  Plotly.purge(target);
}

// One figure of one or more panels. A line has the same look in all, and one key that hides it.
function chartFigure(panels) {
  const names = [...new Set(panels.flatMap((panel) => panel.series ?? []).map((series) => series.name))];
  const shared = { panels, names, hidden: new Set() };
  const lineKey = (name) => [lineSwatch(...lookOf(name, shared)), arrows(name)];
  const markKeys = [...new Set(panels.filter((panel) => panel.marks?.length).map((panel) => panel.marks_label))]
    .map((label) => [lineSwatch(GREY, "2px,3px"), label]);
  const targets = panels.map((panel) => chartOnPage(panel, shared));
  const toggles = names.map((name) => el("button.toggle", {
    title: "Hide or show this line",
    ariaPressed: true,
    onclick({ currentTarget }) {
      currentTarget.ariaPressed = shared.hidden.delete(name) || !shared.hidden.add(name);
      targets.forEach(redraw);
    },
  }, keyOnPage(lineKey(name))));
  const several = panels.length > 1;
  const titled = targets.map((target, i) => el("div", {}, panels[i].figure && el("h4", {}, panels[i].title), target));
  return {
    body: el("div", {},
      el("div.keys", {}, toggles, markKeys.map(keyOnPage)),
      el(several ? "div.panels.several" : "div.panels", {}, titled),
    ),
    async drawing() {
      const rows = Math.ceil(panels.length / (panels[0].kind === "grid" ? 2 : 3));
      const whole = several ? TWO_COLUMNS : COLUMN;
      const width = whole / Math.ceil(panels.length / rows);
      const drawn = await Promise.all(panels.map(async (panel) => stacked([
        several && centred(inLines(panel.title.split(/(?<= )/).map((word) => textBlock(arrows(word))), width), width),
        await chartInPrint(panel, shared, width),
      ], 0)));
      const keys = [...names.filter((name) => !shared.hidden.has(name)).map(lineKey), ...markKeys];
      return { ...stacked([inLines(drawn, whole), centred(keysInPrint(keys, whole), whole)]), width: whole };
    },
    csv: () => csvText(panels.flatMap((panel, index) => {
      const [header, ...rows] = numbersOf(panel);
      if (!several) return [header, ...rows];
      const isNew = !index || `${header}` !== `${numbersOf(panels[index - 1])[0]}`;
      return [...(isNew ? [["panel", ...header]] : []), ...rows.map((row) => [panel.title, ...row])];
    })),
  };
}

function chartOnPage(piece, shared) {
  const font = { family: "system-ui, sans-serif", size: 12 };
  const target = el("div.chart", { style: `height: ${heightOf(piece, font)}px` });
  drawings.set(target, (width, palette) =>
    Plotly.react(target, { ...plot(piece, shared, width, font, palette), config: { displayModeBar: false } }),
  );
  resized.observe(target);
  return target;
}

async function chartInPrint(piece, shared, width) {
  const figure = plot(piece, shared, width, PRINT_FONT, ON_PAPER);
  const { height } = figure.layout;
  const text = await Plotly.toImage(figure, { format: "svg", width, height, imageDataOnly: true });
  return block(width, height, new DOMParser().parseFromString(text, "image/svg+xml").documentElement);
}

function heightOf(piece, font) {
  const rowsHigh = (count, each) => Math.max(9 + count * each, 15);
  if (piece.kind === "grid") return font.size * rowsHigh(piece.rows.length, piece.rows.length > 8 ? 1.4 : 3);
  return font.size * (liesFlat(piece) ? rowsHigh(piece.labels.length, 2) : 21);
}

// Bars with long labels run sideways.
const liesFlat = (piece) => piece.kind === "bars" && piece.labels.join("").length > 30;

function lookOf(name, { names }) {
  const index = names.indexOf(name);
  return [COLOURS[index % COLOURS.length], DASHES[index % DASHES.length]];
}

// Plotly's data and layout for one panel.
function plot(piece, shared, width, font, { ink, line, card }) {
  const height = heightOf(piece, font);
  const letters = (pixels) => Math.floor(pixels / (0.56 * font.size));
  const room = { width, font, across: letters(0.62 * width), up: letters(height - 5 * font.size) };
  const [traces, layout] = { curves, bars, grid }[piece.kind](piece, shared, room);
  for (const side of [layout.xaxis, layout.yaxis]) {
    Object.assign(side, { gridcolor: line, zerolinecolor: GREY, automargin: true, fixedrange: true });
  }
  return {
    data: traces,
    layout: {
      width,
      height,
      margin: { l: 10, r: 14, t: 8, b: 10 },
      font: { ...font, color: ink },
      hoverlabel: { bgcolor: card, font: { color: ink }, namelength: -1 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      dragmode: false,
      ...layout,
    },
  };
}

// In lines of about so many letters. Plotly reads a subset of HTML in its labels.
function label(text, letters = 1000) {
  const lines = arrows(text).match(new RegExp(`\\S.{0,${Math.max(letters, 2) - 1}}(?=\\s|$)|\\S+`, "g")) ?? [];
  return lines.map((line) => line.replaceAll("&", "&amp;").replaceAll("<", "&lt;")).join("<br>");
}

const axis = (title, letters, { font }, more) =>
  ({ title: { text: label(title, letters), standoff: 6, font }, zeroline: false, ...more });

// A tick for every `step`th of the labels.
function named(labels, letters, step = 1) {
  const tickvals = [...labels.keys()].filter((index) => index % step === 0);
  return { tickvals, ticktext: tickvals.map((index) => label(labels[index], letters)), showgrid: false };
}

// The range that holds what `valuesOf` gives for all panels with this one's label on that axis.
function sharedRange(piece, { panels }, side, valuesOf) {
  const alike = panels.filter((panel) => panel.kind === piece.kind && panel[side] === piece[side]);
  const [low, high] = extent(alike.flatMap(valuesOf));
  const margin = 0.04 * (high - low) || 0.5;
  return low <= high ? [low - margin, high + margin] : undefined;
}

function curves(piece, shared, room) {
  const shown = (panel) => panel.series.filter((series) => !shared.hidden.has(series.name));
  const traces = shown(piece).flatMap((series) => {
    const [color, dash] = lookOf(series.name, shared);
    const x = series.x ?? piece.x;
    const band = series.low && {
      mode: "lines",
      x: [...x, ...x.toReversed()],
      y: [...series.high, ...series.low.toReversed()],
      fill: "toself",
      fillcolor: `${color}26`,
      line: { width: 0 },
      hoverinfo: "skip",
    };
    const mode = x.length <= FEW_POINTS ? "lines+markers" : "lines";
    const line = { color, width: room.font.size / 6, dash: dash === "none" ? "solid" : dash };
    return [band, { mode, x, y: series.y, name: label(series.name), line }].filter(Boolean);
  });
  const shapes = piece.marks.map((x) => ({
    type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: { color: GREY, width: 1.5, dash: "2px,3px" },
  }));
  const across = sharedRange(piece, shared, "x_label", (panel) => panel.series.flatMap((s) => s.x ?? panel.x));
  const up = sharedRange(piece, shared, "y_label", (panel) => shown(panel)
    .flatMap((s) => [s.y, s.low, s.high].flat()).filter(Number.isFinite).map((y) => Math.min(y, panel.y_most ?? y)));
  const wholeTicks = piece.x.every(Number.isInteger) && across?.[1] - across?.[0] < 6 ? { dtick: 1 } : {};
  return [traces, {
    xaxis: axis(piece.x_label, room.across, room, { range: across, showgrid: false, ...wholeTicks }),
    yaxis: axis(piece.y_label, room.up, room, { range: up, zeroline: true, hoverformat: ".4~g" }),
    shapes,
    hovermode: "x unified",
  }];
}

function bars(piece, shared, room) {
  const errors = {
    visible: piece.values.some((bar) => bar.low !== null),
    array: piece.values.map((bar) => (bar.high ?? bar.value) - bar.value),
    arrayminus: piece.values.map((bar) => bar.value - (bar.low ?? bar.value)),
    color: GREY,
    thickness: 1.5,
  };
  const lengths = piece.values.map((bar) => bar.value);
  const range = sharedRange(piece, shared, "y_label", (panel) => [0, ...panel.values.flatMap(Object.values)]);
  const trace = { type: "bar", marker: { color: COLOURS[0] } };
  if (!liesFlat(piece)) {
    return [[{ ...trace, y: lengths, error_y: errors, hoverinfo: "y" }], {
      xaxis: axis(piece.x_label, room.across, room, named(piece.labels)),
      yaxis: axis(piece.y_label, room.up, room, { range, zeroline: true }),
    }];
  }
  const labels = { ...named(piece.labels, Math.floor(0.7 * room.across)), autorange: "reversed" };
  return [[{ ...trace, orientation: "h", x: lengths, error_x: errors, hoverinfo: "x" }], {
    xaxis: axis(piece.y_label, Math.floor(0.7 * room.across), room, { range, zeroline: true }),
    yaxis: axis(piece.x_label, room.up, room, labels),
  }];
}

function grid(piece, { panels }, room) {
  const alike = panels.filter((panel) => panel.unit === piece.unit && panel.centre === piece.centre);
  const [zmin, zmax] = extent(alike.flatMap((panel) => panel.limits));
  const colours = piece.centre === null ? ["#f7fbff", "#6baed6", "#08306b"] : data.look.diverging;
  const lettersAColumn = room.across / piece.columns.length;
  // Cells that show their numbers need no colour bar.
  const hasNumbers = lettersAColumn >= 4.5;
  const gap = piece.columns.length > 12 ? 0.5 : 2;
  const trace = {
    type: "heatmap",
    z: piece.values,
    text: piece.rows.map((row) => piece.columns.map((column) => label(`${row}, ${column}`))),
    zmin,
    zmax,
    xgap: gap,
    ygap: gap,
    colorscale: colours.map((colour, index) => [index / 2, colour]),
    texttemplate: hasNumbers ? "%{z:.3~g}" : "",
    showscale: !hasNumbers,
    hovertemplate: "%{text}: %{z:.4~g}<extra></extra>",
    colorbar: {
      title: { text: label(piece.unit, room.up), side: "right", font: room.font },
      thickness: 8,
      outlinewidth: 0,
      xpad: 4,
    },
  };
  const areNumbers = piece.columns.every((name) => /^\d+$/.test(name));
  const parted = piece.columns.map((name) => name.replace(/(?<=\D)-(?=\w)/g, "- "));
  const areShort = parted.join(" ").split(" ").every((word) => word.length <= lettersAColumn);
  const columns = areNumbers
    ? { ...named(piece.columns, 9, Math.ceil(3.5 / lettersAColumn)), tickangle: 0 }
    : { ...named(areShort ? parted : piece.columns, areShort ? 1 : 30), tickangle: areShort ? 0 : -45 };
  const across = [piece.column_label, hasNumbers && piece.unit && `cells: ${piece.unit}`].filter(Boolean).join("; ");
  return [[trace], {
    xaxis: axis(across, room.across, room, columns),
    yaxis: axis(piece.row_label, room.up, room, { ...named(piece.rows), autorange: "reversed" }),
  }];
}

// A header, then rows: the same as in the run folder's CSV files.
function numbersOf(piece) {
  if (piece.kind === "grid") {
    return [[piece.unit, ...piece.columns], ...piece.rows.map((name, row) => [name, ...piece.values[row]])];
  }
  if (piece.kind === "bars") {
    const rows = piece.values.map((bar, index) => [piece.labels[index], bar.value, bar.low, bar.high]);
    return [[piece.x_label, piece.y_label, `${piece.y_label} low`, `${piece.y_label} high`], ...rows];
  }
  const points = (line) => (line.x ?? piece.x).map((x, i) => [line.name, x, line.y[i], line.low?.[i], line.high?.[i]]);
  return [["series", piece.x_label, piece.y_label, "low", "high"], ...piece.series.flatMap(points)];
}
