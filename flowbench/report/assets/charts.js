// Curves, bars and grids, drawn with Plotly when they come into view.

// Okabe and Ito's colours, with a dash each, for colour-blind readers.
const COLOURS = ["#1f8ad1", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"];
const DASHES = ["solid", "dash", "dashdot", "dot"];
// A line with no more points than this shows each of them.
const FEW_POINTS = 8;
const drawings = new WeakMap();
const watcher = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => {
    watcher.unobserve(target);
    drawings.get(target)();
  }),
  { rootMargin: "600px" },
);

// Plotly reads a subset of HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const axis = (title, more) => ({ title: { text: plain(title), standoff: 8 }, automargin: true, ...more });
const named = (labels) => ({ tickvals: [...labels.keys()], ticktext: labels.map(plain), showgrid: false });

function chart(piece) {
  const height = piece.kind === "grid" ? 110 + 38 * piece.rows.length : 290;
  const target = el("div.chart", { style: `height: ${height}px` });
  drawings.set(target, () => {
    const [traces, layout] = { curves, bars, grid }[piece.kind](piece);
    const style = getComputedStyle(document.documentElement);
    const [ink, line, card] = ["--ink", "--line", "--card"].map((name) => style.getPropertyValue(name));
    for (const side of ["xaxis", "yaxis"]) {
      Object.assign(layout[side], { gridcolor: line, zerolinecolor: line, zeroline: piece.kind !== "grid" });
    }
    Plotly.react(target, traces, {
      margin: { l: 10, r: 10, t: 10, b: 10 },
      font: { color: ink, family: "system-ui, sans-serif", size: 12 },
      hoverlabel: { bgcolor: card, font: { color: ink } },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      ...layout,
    }, { displayModeBar: false, responsive: true });
  });
  watcher.observe(target);
  return target;
}

// Replaces an element's children, and frees the charts among them.
function replace(parent, ...children) {
  for (const old of parent.querySelectorAll(".chart")) {
    watcher.unobserve(old);
    Plotly.purge(old);
  }
  parent.replaceChildren(...el("div", {}, ...children).childNodes);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
  document.querySelectorAll(".chart").forEach((target) => watcher.observe(target)),
);

function curves(piece) {
  const traces = piece.series.flatMap((series, index) => {
    const color = COLOURS[index % COLOURS.length];
    const x = series.x ?? piece.x;
    const shared = { mode: "lines", legendgroup: `${index}` };
    const line = { color, width: 2, dash: DASHES[index % DASHES.length] };
    const band = series.low && {
      ...shared,
      x: [...x, ...[...x].reverse()],
      y: [...series.high, ...[...series.low].reverse()],
      fill: "toself",
      fillcolor: `${color}26`,
      line: { width: 0 },
      hoverinfo: "skip",
      showlegend: false,
    };
    const mode = x.length <= FEW_POINTS ? "lines+markers" : "lines";
    return [band, { ...shared, mode, x, y: series.y, name: plain(series.name), line }].filter(Boolean);
  });
  const shapes = piece.marks.map((x, index) => ({
    type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper",
    line: { color: "#8a94a0", width: 1.5, dash: "dot" },
    name: plain(piece.marks_label),
    showlegend: index === 0,
  }));
  const axes = { xaxis: axis(piece.x_label, { showgrid: false }), yaxis: axis(piece.y_label) };
  return [traces, { ...axes, shapes, hovermode: "x unified", showlegend: true }];
}

function bars(piece) {
  const error_y = {
    visible: piece.values.some((bar) => bar.low !== null),
    array: piece.values.map((bar) => (bar.high ?? bar.value) - bar.value),
    arrayminus: piece.values.map((bar) => bar.value - (bar.low ?? bar.value)),
    color: "#8a94a0",
  };
  const y = piece.values.map((bar) => bar.value);
  const trace = { type: "bar", y, error_y, marker: { color: COLOURS[0] }, hoverinfo: "y" };
  return [[trace], { xaxis: axis(piece.x_label, named(piece.labels)), yaxis: axis(piece.y_label) }];
}

function grid(piece) {
  const diverging = [[0, "#b35806"], [0.5, "#f7f7f7"], [1, "#2166ac"]];
  const trace = {
    type: "heatmap",
    z: piece.values,
    xgap: 2,
    ygap: 2,
    texttemplate: piece.columns.length <= 12 ? "%{z:.3~g}" : "",
    hoverinfo: "z",
    colorbar: { title: { text: plain(piece.unit), side: "right" }, thickness: 10, outlinewidth: 0 },
    ...(piece.centre === null ? { colorscale: "Viridis" } : { colorscale: diverging, zmid: piece.centre }),
  };
  const yaxis = axis(piece.row_label, { ...named(piece.rows), autorange: "reversed" });
  return [[trace], { xaxis: axis(piece.column_label, named(piece.columns)), yaxis }];
}
