// Saves a figure as SVG or PNG, and its numbers as CSV.

const DOTS_AN_INCH = 400;

function saveButtons(figure, name) {
  const stem = name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(0, 80) || "figure";
  const makers = {
    SVG: figure.drawing && (async () => new Blob([svgText(await figure.drawing())], { type: "image/svg+xml" })),
    PNG: figure.drawing && (async () => pngOf(await figure.drawing())),
    // The byte-order mark tells Excel that it is UTF-8.
    CSV: figure.csv && (() => new Blob([/[^\x00-\x7f]/.test(figure.csv()) ? "\ufeff" : "", figure.csv()], { type: "text/csv" })),
  };
  const button = ([form, make]) => make && el("button", {
    title: `Save ${form === "CSV" ? "its numbers" : "this figure"} as ${form}`,
    async onclick() {
      const href = URL.createObjectURL(await make());
      el("a", { href, download: `${stem}.${form.toLowerCase()}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    },
  }, form);
  return el("span.actions", {}, Object.entries(makers).map(button));
}

function svgText({ node, width, height }) {
  const size = { width: `${width / 96}in`, height: `${height / 96}in`, viewBox: `0 0 ${width} ${height}` };
  const font = { "font-family": PRINT_FONT.family, "font-size": PRINT_FONT.size };
  const paper = svg("rect", { width, height, fill: "white" });
  return new XMLSerializer().serializeToString(svg("svg", { ...size, ...font }, paper, node));
}

async function pngOf(drawing) {
  const picture = new Image();
  picture.src = `data:image/svg+xml,${encodeURIComponent(svgText(drawing))}`;
  await picture.decode();
  const scale = Math.min(DOTS_AN_INCH / 96, 8000 / Math.max(drawing.width, drawing.height));
  const canvas = new OffscreenCanvas(Math.round(scale * drawing.width), Math.round(scale * drawing.height));
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

// Text that a spreadsheet would run or change gets an apostrophe, as in the run folder's files.
function csvText(rows) {
  const changed = new RegExp(`^(?:${data.changedBySpreadsheets})`);
  const cell = (value) => {
    if (typeof value !== "string") return value ?? "";
    const text = changed.test(value) ? `'${value}` : value;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
