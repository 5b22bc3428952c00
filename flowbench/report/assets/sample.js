// One sample: its question, its replies and the probes' views.

const VERDICTS = {
  fixed: ["↑", (reply) => reply.change === "fixed"],
  broken: ["↓", (reply) => reply.change === "broken"],
  unreadable: ["?", (reply) => reply.unreadable],
  right: ["✓", (reply) => reply.correct === true],
  wrong: ["✗", (reply) => reply.correct === false],
};
const severalRuns = data.runs.length > 1;
const ofRun = (answer, text) => (severalRuns ? `${data.runs[answer.run].name}: ${text}` : text);

function badges(reply) {
  const kind = Object.keys(VERDICTS).find((name) => VERDICTS[name][1](reply));
  return [
    kind && el(`span.badge.${kind}`, {}, `${VERDICTS[kind][0]} ${kind}`),
    reply.cut_off && el("span.badge", { title: "The token limit ended this reply." }, "… cut off"),
  ];
}

// A mark counts characters as Python does, where an emoji is one.
function marked({ prediction, marks = [] }) {
  const characters = [...prediction];
  const text = (start, end) => characters.slice(start, end).join("");
  const parts = marks.flatMap((mark, index) => [
    text(marks[index - 1]?.end ?? 0, mark.start),
    el(mark.is_fault ? "mark.fault" : "mark", { title: mark.label }, text(mark.start, mark.end)),
  ]);
  return [...parts, text(marks.at(-1)?.end ?? 0)];
}

function markLegend(replies) {
  const byLabel = new Map(replies.flatMap((reply) => reply.marks ?? []).map((mark) => [mark.label, mark]));
  const keys = [...byLabel].sort().flatMap(([label, mark]) => [el(mark.is_fault ? "mark.fault" : "mark", {}, label), " "]);
  return keys.length > 0 && el("p.quiet", {}, keys);
}

function conversation({ system, earlier = [] }) {
  const row = (name, text) => el("tr", {}, el("th", {}, name), el("td.said", {}, text));
  const shown = (count) => (count ? ` (${count} shown)` : "");
  const turns = earlier.flatMap((turn) => [row(`user${shown(turn.n_media)}`, turn.prompt), row("assistant", turn.reply)]);
  return (system || turns.length > 0) && el("details", { open: turns.length < 7 },
    el("summary", {}, "Before the question"),
    el("table.replies", {}, system && row("system", system), turns),
  );
}

// A run's replies as [name, reply]. Only an edit that was made goes by the probe's name.
function namedReplies(answer) {
  const run = data.runs[answer.run].name;
  if (answer.baseline) return [[answer.plain_name, answer.baseline], [run, answer]];
  if (answer.prediction === undefined) return [];
  if (answer.unprobed || answer.error) return [[ofRun(answer, answer.plain_name), answer]];
  return [[severalRuns ? run : answer.plain_name === "baseline" ? "reply" : answer.plain_name, answer]];
}

const conditionsOf = (answer) => Object.entries(answer.conditions ?? {}).map(([name, reply]) => [ofRun(answer, name), reply]);

function repliesCard(sample, terms, explained) {
  const row = ([name, reply]) => el(reply.prediction?.length > 160 ? "tr.long" : "tr", {},
    el("th", {}, arrows(name)),
    el("td.said", {}, reply.prediction ? marked(reply) : el("span.quiet", {}, "(empty)")),
    el("td.number", {}, badges(reply), reply.score !== undefined && el("span.interval", {}, `score ${short(reply.score)}`)),
  );
  // Runs on one model have the same baseline.
  const distinct = new Map(sample.answers.flatMap(namedReplies).map((pair) => [`${pair[0]}\n${pair[1].prediction}`, pair]));
  const [named, conditions] = [[...distinct.values()], sample.answers.flatMap(conditionsOf)];
  const references = [...new Set(sample.references)].join(sample.references[0]?.length > 25 ? "\n" : "  ·  ");
  const changes = Object.entries(Object.groupBy(conditions, ([, reply]) => reply.change ?? "")).filter(([kind]) => kind);
  const names = (pairs) => pairs.map(([name]) => name);
  const more = conditions.length > 0 && el("details", { open: conditions.length < 4 || names(conditions).includes(browser.condition) },
    el("summary", {}, `Replies under ${counted(conditions.length, "other condition")}`, changes.map(([kind, all]) => `, ${all.length} ${kind}`)),
    el("table.replies", {}, conditions.map(row)),
    glossary(names(conditions), terms),
  );
  return el("section.card.answers", {},
    el("table.replies", {}, named.map(row), references && el("tr", {}, el("th", {}, "reference"), el("td.said", { colSpan: 2 }, references))),
    glossary(names(named).filter((name) => name !== "baseline"), terms, explained),
    more,
    markLegend([...named, ...conditions].map(([, reply]) => reply)),
    conversation(sample),
  );
}

// The pieces of all runs' views. A chart that several runs drew becomes a figure with a panel each.
async function piecesOf(sample) {
  const views = await Promise.all((sample.views ?? []).map(async (view, index) => {
    const [pieces, answer] = [await storedValue(view.pieces), sample.answers[index]];
    for (const [place, piece] of pieces.entries()) {
      if (piece.kind === "overlay") piece.patches = await storedValue(piece.patches);
      if (view.curves?.[place] !== undefined) piece.curves = await storedValue(view.curves[place]);
    }
    return pieces.map((piece) => ({ ...piece, answer }));
  }));
  const all = views.flat();
  const hasTwin = (piece) => all.some((other) => other.answer !== piece.answer && other.title === piece.title);
  return all.map((piece) => (isChart(piece) && !piece.figure && hasTwin(piece)
    ? { ...piece, figure: piece.title, title: data.runs[piece.answer.run].name }
    : { ...piece, title: ofRun(piece.answer, piece.title) }));
}

function samplePage(sample, pieces) {
  const [terms, explained] = [Object.assign({}, ...sample.answers.map((answer) => data.runs[answer.run].terms)), new Set()];
  const notes = sample.answers.flatMap((answer) => [
    answer.error && ofRun(answer, `Failed. ${answer.error}`),
    answer.unprobed && ofRun(answer, `Not probed. ${answer.unprobed}`),
  ]);
  if (!sample.views) notes.push(`The page had no room for this sample's ${sample.media ? "" : "picture and "}views.`);
  const about = [sample.id, sample.category, ...(sample.media ?? []).map((media) => media.name)].filter(Boolean);
  const [question, ...instruction] = sample.prompt.split("\n");
  const nFrames = pieces.some((piece) => piece.kind === "overlay") ? 0 : sample.media?.flatMap((media) => media.frames).length;
  const picture = nFrames > 0 && el("section.card.picture", {}, overlay({ title: "", patches: [], shadings: [] }, sample).body);
  const replies = repliesCard(sample, terms, explained);
  const step = (label, by) => el("button", { onclick: () => stepBy(by), disabled: !neighbour(by) }, label);
  const link = hasAddress && copyButton("Copy link", new URL(addressOf(sample), location).href);
  return [
    el("div.heading", {},
      el("p.quiet", {}, about.join(" · ")),
      el("span.actions", {}, link, data.samples.length > 1 && [step("‹ Previous", -1), step("Next ›", 1)]),
    ),
    el("h2", {}, question),
    el("p.quiet.instruction", {}, instruction.join("\n")),
    notes.filter(Boolean).map((note) => el("p.note", {}, note)),
    el(nFrames === 1 ? "div.first.beside" : "div.first", {}, picture, replies.textContent && replies),
    deck(cards(pieces, terms, sample, explained)),
  ];
}
