// The list of samples, with its search, filters and keys.

const PAGE = 200;
const browser = { filter: "all", condition: "", matches: [], listed: 0, current: null };

// All of a sample's replies, as [name, reply].
const everyReply = (sample) => (sample.replies ??= sample.answers.flatMap((answer) => [[data.runs[answer.run].name, answer], ...conditionsOf(answer)]));

// The chosen condition's replies. With none chosen, the runs' own or, for `anyCondition`, all.
function chosenReplies(sample, anyCondition = false) {
  if (!browser.condition && !anyCondition) return sample.answers;
  return everyReply(sample).filter(([name]) => !browser.condition || name === browser.condition).map(([, reply]) => reply);
}

const hasVerdict = (name, anyCondition) => (sample) => chosenReplies(sample, anyCondition).some(VERDICTS[name][1]);
const FILTERS = {
  all: () => true,
  right: hasVerdict("right"),
  wrong: hasVerdict("wrong"),
  fixed: hasVerdict("fixed", true),
  broken: hasVerdict("broken", true),
  unreadable: hasVerdict("unreadable"),
  "cut off": (sample) => chosenReplies(sample).some((reply) => reply.cut_off),
  "not probed": (sample) => sample.answers.some((answer) => answer.unprobed),
  failed: (sample) => sample.answers.some((answer) => answer.error),
};

function searchable(sample) {
  sample.text ??= [
    sample.id, sample.prompt, sample.category, ...sample.references,
    ...everyReply(sample).flatMap(([, reply]) => [reply.prediction, reply.baseline?.prediction, reply.error, reply.unprobed]),
  ].join("\n").toLowerCase();
  return sample.text;
}

function filterSamples() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = data.samples.filter((sample) => words.every((word) => searchable(sample).includes(word)));
  for (const chip of byId("filters").children) {
    const count = found.filter(FILTERS[chip.name]).length;
    const isPressed = chip.name === browser.filter;
    Object.assign(chip, { textContent: `${chip.name} ${count}`, ariaPressed: isPressed, disabled: !count && !isPressed });
  }
  browser.matches = found.filter(FILTERS[browser.filter]);
  browser.listed = 0;
  replace(byId("list"));
  listUpTo(PAGE);
  byId("count").textContent = `${browser.matches.length} of ${data.samples.length}.`;
}

function listRow(sample) {
  const replies = chosenReplies(sample);
  const elsewhere = (kind) => !browser.condition && !replies.some(VERDICTS[kind][1]) && FILTERS[kind](sample);
  const marks = [
    FILTERS.failed(sample) && el("span.badge.failed", {}, "! failed"),
    FILTERS["not probed"](sample) && el("span.badge", {}, "○ not probed"),
    ...new Map(replies.flatMap(badges).filter(Boolean).map((badge) => [badge.textContent, badge])).values(),
    ["fixed", "broken"].filter(elsewhere).map((kind) =>
      el(`span.badge.${kind}`, { title: `Another condition ${kind === "fixed" ? "fixed" : "broke"} it.` }, `(${VERDICTS[kind][0]})`)),
  ];
  return el("li", { onclick: () => go(sample), ariaCurrent: sample === browser.current },
    el("div.quiet", {}, [sample.id, sample.category].filter(Boolean).join(" · ")),
    el("div", {}, sample.prompt.split("\n")[0]),
    el("div.quiet", {}, marks, replies[0]?.prediction),
  );
}

function listUpTo(count) {
  byId("list").append(...browser.matches.slice(browser.listed, count).map(listRow));
  browser.listed = byId("list").children.length;
}

// Shows a sample or, for null, the `message`.
async function showSample(sample, message = "No sample matches.") {
  browser.current = sample;
  const [list, place] = [byId("list"), browser.matches.indexOf(sample)];
  listUpTo(place + PAGE);
  [...list.children].forEach((item, index) => (item.ariaCurrent = index === place));
  const row = list.children[place];
  // Not scrollIntoView, which would move the whole page too.
  if (row) list.scrollTop = Math.min(row.offsetTop, Math.max(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight));
  const pieces = sample && (await piecesOf(sample));
  if (sample !== browser.current) return;
  replace(byId("detail"), sample ? samplePage(sample, pieces) : el("p.note", {}, message));
}

const neighbour = (by) => browser.matches[browser.matches.indexOf(browser.current) + by];
const stepBy = (by) => neighbour(by) && go(neighbour(by));

function startBrowser() {
  const refresh = (change) => {
    Object.assign(browser, change);
    filterSamples();
    go(browser.matches.includes(browser.current) ? browser.current : browser.matches[0] ?? null);
  };
  byId("samples").classList.toggle("single", data.samples.length === 1);
  byId("filters").append(...Object.keys(FILTERS).map((name) => el("button", { name, onclick: () => refresh({ filter: name }) })));
  const conditions = new Set(data.samples.flatMap((sample) => everyReply(sample).map(([name]) => name)));
  byId("condition").append(...[...conditions].map((name) => el("option", { value: name }, arrows(name))));
  byId("condition").hidden = conditions.size < 2;
  byId("condition").onchange = ({ target }) => refresh({ condition: target.value });
  byId("search").oninput = () => refresh({});
  byId("list").onscroll = ({ target }) => {
    if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) listUpTo(browser.listed + PAGE);
  };
  if (data.notes.length) byId("status").after(el("p.note.quiet", {}, data.notes.join(" ")));
  document.onkeydown = (event) => {
    if (byId("samples").hidden || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const leave = () => event.target.blur();
    const actions = event.target === byId("search")
      ? { Enter: leave }
      : { j: () => stepBy(1), k: () => stepBy(-1), "/": () => byId("search").focus() };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
  filterSamples();
}
