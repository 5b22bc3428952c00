// The overview, and moving between it and the samples.

// A notebook's frame has none.
const hasAddress = location.protocol !== "about:";
// Two tasks in one report may use the same id.
const addressOf = (sample) => `#sample/${sample.answers[0].run ? `${sample.answers[0].run}/` : ""}${encodeURIComponent(sample.id)}`;
const allTerms = Object.assign({}, ...data.runs.map((run) => run.terms));
let overviewScroll = 0;
const firstToShow = () => browser.matches.find((s) => !FILTERS["not probed"](s) && !FILTERS.failed(s)) ?? browser.matches[0] ?? null;

// Of an opening's words, only flows and quoted names are terms.
function openingOf(text, terms, name = "") {
  const labels = [name, ...(text.match(/\S+->\S+|“[^”]*”/g) ?? [])];
  return el("div.opening", {}, el("p", {}, arrows(text)), glossary(labels, terms));
}

function overview(run) {
  const settings = el("details", {}, el("summary", {}, "All settings"), el("pre", {}, run.settings));
  const paths = run.command.includes("…/") && el("p.quiet", {}, "Local paths are shortened here. run.json has them whole.");
  const repeat = el("section.card", {},
    el("div.heading", {}, el("h3", {}, "Repeat this run"), el("span.actions", {}, run.command && copyButton("Copy command", run.command))),
    run.command ? el("pre", {}, run.command) : el("p.quiet", {}, "It was made in Python, from objects in memory, so no command repeats it."),
    el("div", {}, paths, settings),
  );
  // The opening explains the terms in the run's name.
  const explained = new Set();
  glossary([run.name], run.terms, explained);
  return el("section.run", {},
    el("h2", {}, run.name),
    el("p.quiet", {}, [run.model, run.counts].filter(Boolean).join(" · ")),
    openingOf(run.opening, run.terms, run.name === "baseline" ? "" : run.name),
    run.notes.map((note) => el("p.note", {}, note)),
    deck(cards(run.pieces, run.terms, undefined, explained), cards(run.timing, {}), repeat),
  );
}

// Shows a sample, no sample (null), or the overview (undefined).
function show(sample, message) {
  const [browsing, wasBrowsing] = [sample !== undefined, byId("overview").hidden];
  if (!wasBrowsing) overviewScroll = scrollY;
  byId("overview").hidden = browsing;
  byId("samples").hidden = !browsing;
  press([byId("to-overview"), byId("to-samples")], Number(browsing));
  if (browsing) showSample(sample, message);
  // On a narrow screen the list stands above the sample, and must stay in view.
  const top = wasBrowsing ? byId("detail").offsetTop - document.querySelector("header").offsetHeight : 0;
  scrollTo(0, browsing ? Math.min(scrollY, top) : overviewScroll);
}

// Only a move between the overview and the samples is a step in the history, so Back skips samples.
function go(sample) {
  const isStep = (sample !== undefined) !== byId("overview").hidden;
  const address = sample ? addressOf(sample) : sample === null ? "#samples" : "#overview";
  if (hasAddress) history[isStep ? "pushState" : "replaceState"](null, "", address);
  show(sample);
}

function followLink() {
  if (location.hash === "#samples") return show(firstToShow());
  if (!location.hash.startsWith("#sample/")) {
    return show(data.samples.length === 1 && location.hash !== "#overview" ? data.samples[0] : undefined);
  }
  // This decodes what a browser escaped in a link that was typed, and never raises.
  const decoded = (hash) => new URLSearchParams(`id=${hash.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("id");
  const wanted = decoded(location.hash);
  const linked = data.samples.find((sample) => addressOf(sample) === location.hash) ??
    data.samples.find((sample) => decoded(addressOf(sample)) === wanted);
  show(linked ?? null, `This page has no sample “${wanted.slice("#sample/".length)}”.`);
}

byId("overview").append(el("div", {},
  data.notes.length > 0 && el("p.note", {}, data.notes.join(" ")),
  data.joint.opening && el("section.run", {},
    el("h2", {}, "All runs"),
    openingOf(data.joint.opening, allTerms),
    deck(cards(data.joint.pieces, allTerms)),
  ),
  data.runs.map(overview),
));
byId("to-overview").onclick = () => go(undefined);
byId("to-samples").onclick = () => go(browser.current ?? firstToShow());
// A button that kept the focus after a click would take Space, which should scroll.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
addEventListener("popstate", followLink);
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open], .known)");
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
if (hasAddress) history.scrollRestoration = "manual";
startBrowser();
followLink();
