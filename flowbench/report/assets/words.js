// Text that is coloured by a value: a reply's tokens, and a grid of words.

const warm = (share) => `rgba(230, 130, 0, ${0.8 * share})`;
// The same on white, since not every program that opens an SVG reads rgba().
const warmInPrint = (share) => `rgb(${[230, 130, 0].map((full) => Math.round(255 + (full - 255) * 0.8 * share))})`;

function colouredText(piece, sample) {
  const top = Math.max(extent(piece.values)[1], piece.unit.includes("%") ? 10 : 0) || 1;
  const shares = piece.values.map((value) => Math.max(value, 0) / top);
  const nCurves = Object.keys(piece.curves ?? {}).length;
  const below = el("div.inner");
  const lacking = `To stay small, this page has the curves of only the ${counted(nCurves, "strongest token")}. ` +
    "A report made with --sample and this sample's id has all.";
  const pick = (index) => {
    press(tokens, index);
    const curves = piece.curves[index];
    replace(below, curves ? titledFigure([curves], sample) : el("p.note", {}, lacking));
  };
  const tokens = piece.tokens.map((token, index) => el("span", {
    title: `${short(piece.values[index])} ${piece.unit}`,
    style: `background: ${warm(shares[index])}`,
    ...(nCurves && {
      role: "button",
      tabIndex: 0,
      onclick: () => pick(index),
      onkeydown: (event) => event.key === "Enter" && pick(index),
    }),
  }, token));
  if (nCurves) pick(Object.keys(piece.curves).map(Number).reduce((a, b) => (piece.values[b] > piece.values[a] ? b : a)));
  const hint = nCurves > 0 && el("span.hint", {}, "Choose a token to see its curves.");
  return {
    body: el("div", {},
      el("div.tokens", {}, tokens),
      el("div.keys", {}, keyOnPage(rampKey(0, top, warm, piece.unit)), hint),
      nCurves > 0 && below,
    ),
    drawing() {
      // A line may end only between words.
      const words = [];
      piece.tokens.forEach((token, index) => {
        if (!index || /^\s/.test(token) || /\s$/.test(piece.tokens[index - 1])) words.push([]);
        words.at(-1).push({ ...textBlock(token, warmInPrint(shares[index])), breaks: token.includes("\n") });
      });
      const lines = words.map((word) => ({ ...inLines(word, COLUMN), breaks: word.at(-1).breaks }));
      const key = keysInPrint([rampKey(0, top, warmInPrint, piece.unit)], COLUMN);
      return { ...stacked([inLines(lines, COLUMN), key]), width: COLUMN };
    },
    csv: () => csvText([["token", piece.unit], ...piece.tokens.map((token, i) => [token, piece.values[i]])]),
  };
}

function wordGrid(piece) {
  const top = piece.limits[1];
  const corner = `${piece.row_label} / ${piece.column_label}`;
  const cell = (value, text) =>
    el("td", { title: `${text}: ${value} ${piece.unit}`, style: `background: ${warm(value / top)}` }, oneLine(text));
  const header = el("thead", {}, el("tr", {}, [corner, ...piece.columns].map((name) => el("th", {}, name))));
  const rows = piece.rows.map((name, r) =>
    el("tr", {}, el("th", {}, oneLine(name)), piece.values[r].map((value, c) => cell(value, piece.text[r][c]))),
  );
  // Each is a list of [text, value], with its heading first.
  const columns = [
    [corner, ...piece.rows].map((name) => [name]),
    ...piece.columns.map((name, c) => [[name], ...piece.rows.map((_, r) => [piece.text[r][c], piece.values[r][c]])]),
  ];
  const columnInPrint = (cells) => {
    const blocks = cells.map(([text, value]) => textBlock(oneLine(text), warmInPrint((value ?? 0) / top), 2));
    const column = stacked(blocks, 0);
    column.node.querySelectorAll("rect").forEach((rect) => rect.setAttribute("width", column.width - 1));
    return column;
  };
  return {
    body: el("div", {},
      el("div.scroll", { tabIndex: 0 }, el("table.words", { style: `--columns: ${columns.length}` }, header, rows)),
      el("div.keys", {}, keyOnPage(rampKey(0, top, warm, piece.unit))),
    ),
    // It is as wide as its words need.
    drawing: () => stacked([
      inLines(columns.map(columnInPrint)),
      keysInPrint([rampKey(0, top, warmInPrint, piece.unit)], COLUMN),
    ]),
    csv: () => csvText([
      [piece.row_label, piece.column_label, "word", piece.unit],
      ...piece.rows.flatMap((row, r) => piece.columns.map((name, c) => [row, name, ...columns[c + 1][r + 1]])),
    ]),
  };
}
