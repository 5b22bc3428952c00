// A card for each figure or table, with how to read it and the meaning of its terms.

const isChart = (piece) => ["curves", "bars"].includes(piece.kind) || (piece.kind === "grid" && !piece.text);

// Gives { body, csv, drawing }: the element, and what can be saved of it.
function figureOf(panels, sample) {
  const [piece] = panels;
  if (isChart(piece)) return chartFigure(panels);
  return { table, overlay, text: colouredText, grid: wordGrid }[piece.kind](piece, sample);
}

// A piece comes from a plugin. A fault in it must not cost the rest of the page.
function figureOrFault(panels, sample) {
  try {
    return figureOf(panels, sample);
  } catch (error) {
    return { body: el("p.note", {}, `This piece could not be drawn: ${error.message}`) };
  }
}

function titledFigure(panels, sample) {
  const figure = figureOrFault(panels, sample);
  const title = (isChart(panels[0]) && panels[0].figure) || panels[0].title;
  const heading = el("div.heading", {}, el("h3", {}, title), saveButtons(figure, `${title} ${sample?.id ?? ""}`));
  return [heading, el("div.figure", {}, figure.body)];
}

// What all panels say comes first, and then what each says alone.
function captionOf(panels) {
  const sentences = panels.map((panel) => panel.caption.split(/(?<=[.!?]) (?=[A-Z]|n = )/).filter(Boolean));
  const common = sentences[0].filter((sentence) => sentences.every((own) => own.includes(sentence)));
  const rests = sentences.map((own) => own.filter((sentence) => !common.includes(sentence)).join(" "));
  return arrows([...common, ...rests.map((rest, index) => rest && `${panels[index].title}: ${rest}`)].join(" ").trim());
}

// The words that a probe chose for a piece. Tokens and replies are not among them.
function labelsOf(piece) {
  const rows = piece.kind === "table" ? piece.rows.map((row) => row.slice(0, 2)) : !piece.text && piece.rows;
  const names = [...(piece.series ?? Object.values(piece.curves ?? {})[0]?.series ?? []), ...(piece.shadings ?? [])].map((part) => part.name);
  const marks = piece.marks?.length && piece.marks_label;
  const axes = [piece.x_label, piece.y_label, piece.unit];
  return [piece.title, axes, marks, piece.columns, rows, piece.labels, names].flat(Infinity).filter(Boolean);
}

// Those of `terms` that stand in `labels`. Those that were explained above are folded away.
function glossary(labels, terms, explained = new Set()) {
  const text = labels.join("\n");
  const pattern = (term) => new RegExp(`(?<![\\w+])${term.replace(/\W/g, "\\$&")}(?![\\w+/])`, "i");
  const found = Object.keys(terms).filter((term) => pattern(term).test(text));
  const { fresh, known } = Object.groupBy(found, (term) => (explained.has(term) ? "known" : "fresh"));
  found.forEach((term) => explained.add(term));
  const entry = (term) => el("div", {}, el("dt", {}, arrows(term)), " ", el("dd", {}, terms[term]));
  const list = (some) => el("dl.terms", {}, some.map(entry));
  return [fresh && list(fresh), known && el("details.known", {}, el("summary", {}, arrows(known.join(", "))), list(known))];
}

function isWide(panels, sample) {
  const [piece] = panels;
  if (piece.kind === "overlay") {
    const scales = piece.shadings.map((shading) => shading.scale).filter(Boolean);
    return piece.words || new Set(scales).size < scales.length || sample.media.flatMap((media) => media.frames).length > 1;
  }
  if (piece.kind === "table") {
    const lengths = piece.columns.map((_, column) => extent(piece.rows.map((row) => row[column].length))[1]);
    return lengths.reduce((sum, length) => sum + Math.max(length, 8) + 3, 0) > 75;
  }
  return panels.length > 1 || piece.kind === "text" || piece.text || piece.columns?.length > 20;
}

// Charts that name one figure share a card.
function cards(pieces, terms, sample, explained = new Set()) {
  return [...Map.groupBy(pieces, (piece) => (isChart(piece) && piece.figure) || piece).values()].map((panels) => {
    const caption = captionOf(panels);
    const about = el("div.about", {}, caption && el("p", {}, caption), glossary(panels.flatMap(labelsOf), terms, explained));
    return el(isWide(panels, sample) ? "section.card.wide" : "section.card", {}, titledFigure(panels, sample), about);
  });
}

// A card takes as many of its grid's thin rows as its content needs, and the next moves up under it.
const ROW = 4;
const cardHeights = new ResizeObserver((entries) => entries.forEach(({ target }) => {
  if (target.isConnected) target.style.gridRowEnd = `span ${Math.ceil(target.offsetHeight / ROW) + 3}`;
  else cardHeights.unobserve(target);
}));

// Narrow cards that follow each other are set in two columns.
function deck(...all) {
  const rows = [];
  for (const card of all.flat().filter(Boolean)) {
    if (card.matches(".wide") || !rows.length || rows.at(-1)[0].matches(".wide")) rows.push([]);
    rows.at(-1).push(card);
    cardHeights.observe(card);
  }
  return el("div.cards", {}, rows.map((row) => el(row.length > 1 ? "div.columns" : "div.alone", {}, row)));
}
