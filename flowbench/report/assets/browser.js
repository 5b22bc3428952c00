// The list of samples, its filters, and one sample's page.

const FILTERS = {
  all: () => true,
  right: (answer) => answer.correct === true,
  wrong: (answer) => answer.correct === false,
  fixed: (answer) => answer.change === "fixed",
  broken: (answer) => answer.change === "broken",
  unreadable: (answer) => answer.unreadable,
  "cut off": (answer) => answer.cut_off,
  failed: (answer) => answer.error,
};
const MARKS = { failed: "!", fixed: "↑", broken: "↓", unreadable: "?", right: "✓", wrong: "✗" };
const PAGE = 200;
const browser = { filter: "all", matches: [], listed: 0, current: null };

// Two tasks in one report may use the same id.
const keyOf = (sample) => (sample.answers[0].run ? `${sample.answers[0].run}/` : "") + encodeURIComponent(sample.id);

function badges(answer) {
  const kind = Object.keys(MARKS).find((name) => FILTERS[name](answer));
  const cutOff = answer.cut_off && el("span.badge", { title: "The token limit ended this reply." }, "… cut off");
  return el("span", {}, kind && el(`span.badge.${kind}`, {}, `${MARKS[kind]} ${kind}`), cutOff);
}

function searchable(sample) {
  const replies = sample.answers.flatMap((a) => [a.prediction, a.baseline?.prediction, a.error]);
  sample.text ??= [sample.id, sample.prompt, sample.category, ...sample.references, ...replies].join("\n").toLowerCase();
  return sample.text;
}

function filterSamples() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  browser.matches = data.samples.filter(
    (sample) => sample.answers.some(FILTERS[browser.filter]) && words.every((word) => searchable(sample).includes(word)),
  );
  browser.listed = 0;
  replace(byId("list"));
  listUpTo(PAGE);
  byId("status").textContent = `${browser.matches.length} of ${data.samples.length}. Keys: j and k, or ↑ and ↓.`;
}

function listUpTo(count) {
  for (const sample of browser.matches.slice(browser.listed, count)) {
    byId("list").append(el("li", { onclick: () => go(sample), ariaCurrent: sample === browser.current },
      el("div", {}, sample.prompt.split("\n")[0] || sample.id),
      el("div.quiet", {}, sample.answers.map(badges), sample.answers[0].prediction),
    ));
  }
  browser.listed = byId("list").children.length;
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

function markLegend(answers) {
  const byLabel = new Map(answers.flatMap((answer) => answer?.marks ?? []).map((mark) => [mark.label, mark]));
  const keys = [...byLabel].sort().flatMap(([label, mark]) => [el(mark.is_fault ? "mark.fault" : "mark", {}, label), " "]);
  return keys.length > 0 && el("p.quiet", {}, keys);
}

function conversation({ system, earlier = [] }) {
  const row = (name, text) => el("tr", {}, el("th", {}, name), el("td", {}, text));
  const shown = (count) => (count ? ` (${count} shown)` : "");
  const turns = earlier.flatMap((turn) => [row(`user${shown(turn.n_media)}`, turn.prompt), row("assistant", turn.reply)]);
  return (system || turns.length > 0) && el("details", { open: turns.length < 7 },
    el("summary", {}, "Before the question"),
    el("table.replies", {}, system && row("system", system), turns),
  );
}

function replies(sample, card) {
  const row = (name, answer) => el("tr", {},
    el("th", {}, name),
    el("td", {}, answer.error ?? (answer.prediction ? marked(answer) : el("span.quiet", {}, "(empty)"))),
    el("td.number", {}, badges(answer), answer.score !== undefined && el("span.interval", {}, `score ${short(answer.score)}`)),
  );
  const rows = sample.answers.flatMap((answer) => [
    answer.baseline && row(data.runs[answer.run].baseline, answer.baseline),
    row(answer.baseline || data.runs.length > 1 ? data.runs[answer.run].name : "reply", answer),
  ]);
  if (sample.references.length) {
    const references = [...new Set(sample.references)].join(sample.references[0].length > 25 ? "\n" : "  ·  ");
    rows.push(el("tr", {}, el("th", {}, "reference"), el("td", { colSpan: 2 }, references)));
  }
  const conditions = sample.answers.flatMap((answer) => Object.entries(answer.conditions ?? {}));
  const more = conditions.length > 0 && el("details", { open: conditions.length < 4 },
    el("summary", {}, `Replies under ${conditions.length} other conditions`),
    el("table.replies", {}, conditions.map(([name, answer]) => row(name, answer))),
  );
  const every = [...sample.answers.flatMap((a) => [a, a.baseline]), ...conditions.map(([, answer]) => answer)];
  return el(card, {}, el("table.replies", {}, rows), more, markLegend(every), conversation(sample));
}

function showSample(sample) {
  browser.current = sample;
  const place = browser.matches.indexOf(sample);
  listUpTo(place + PAGE);
  [...byId("list").children].forEach((item, index) => (item.ariaCurrent = index === place));
  byId("list").children[place]?.scrollIntoView({ block: "nearest" });
  if (!sample) return replace(byId("detail"), el("p.quiet", {}, "No sample matches."));

  const pieces = (sample.views ?? []).flatMap((number, index) => {
    const run = data.runs.length > 1 ? `${data.runs[sample.answers[index].run].name}: ` : "";
    return stored(number).map((piece) => ({ ...piece, title: run + piece.title }));
  });
  const drawn = pieces.some((piece) => piece.kind === "overlay");
  const notes = sample.answers.map((answer) => answer.skipped && `Not probed. ${answer.skipped}`);
  if (!sample.media) notes.push("The page had no room for this sample's picture and views.");
  const about = [sample.category, ...(sample.media ?? []).map((media) => media.name)].filter(Boolean);
  const link = el("a", { href: `#sample/${keyOf(sample)}`, onclick: () => false }, sample.id);
  const [question, ...instruction] = sample.prompt.split("\n");
  const beside = !drawn && sample.media?.length === 1 && sample.media[0].frames.length === 1;
  const picture = !drawn && sample.media?.length > 0 &&
    el(beside ? "section.card.picture" : "section.card.wide", {}, pictures(sample));
  const answers = replies(sample, beside ? "section.card" : "section.card.wide");
  replace(byId("detail"),
    el("p.quiet", {}, link, about.map((text) => ` · ${text}`)),
    el("h2", {}, question),
    el("pre.quiet", {}, instruction.join("\n")),
    notes.filter(Boolean).map((note) => el("p.note", {}, note)),
    el("div.cards", {}, picture, answers),
    el("div.cards", {}, cards(pieces, sample)),
  );
}

function startBrowser() {
  byId("samples").classList.toggle("single", data.samples.length === 1);
  const names = Object.keys(FILTERS);
  const counts = names.map((name) => data.samples.filter((s) => s.answers.some(FILTERS[name])).length);
  const refresh = () => {
    filterSamples();
    go(browser.matches.includes(browser.current) ? browser.current : browser.matches[0] ?? null);
  };
  const chips = chooser(names.map((name, index) => `${name} ${counts[index]}`), (index) => {
    browser.filter = names[index];
    refresh();
  });
  [...chips.children].forEach((chip, index) => (chip.disabled = !counts[index]));
  byId("filters").append(...chips.children);
  byId("search").oninput = refresh;
  byId("list").onscroll = ({ target }) => {
    if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) listUpTo(browser.listed + PAGE);
  };
  if (data.notes.length) byId("status").after(el("p.note.quiet", {}, data.notes.join(" ")));
  document.onkeydown = (event) => {
    const typing = event.target === byId("search");
    if (byId("samples").hidden || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = { ArrowDown: 1, ArrowUp: -1, ...(typing ? {} : { j: 1, k: -1 }) }[event.key];
    const next = step && browser.matches[browser.matches.indexOf(browser.current) + step];
    if (next) go(next);
    else if (event.key === "/" && !typing) byId("search").focus();
    else if (!step) return;
    event.preventDefault();
  };
  filterSamples();
}
