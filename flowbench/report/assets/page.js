// The overview, and moving between it and the samples.

function overview(run) {
  const settings = el("details", {}, el("summary", {}, "All settings"), el("pre", {}, run.settings));
  const paths = run.command.includes("…/") && el("p.quiet", {}, "Local paths are shortened here. run.json has them whole.");
  const command = run.command
    ? el("pre", {}, run.command)
    : el("p.quiet", {}, "It was made in Python, from objects in memory, so no command repeats it.");
  const repeat = el("section.card.wide", {}, el("h3", {}, "Repeat this run"), command, paths, settings);
  return el("section", {},
    el("h2", {}, run.name),
    el("p.quiet", {}, [run.model, run.counts].filter(Boolean).join(" · ")),
    run.notes.map((note) => el("p.note", {}, note)),
    el("div.cards", {}, cards(run.pieces), repeat),
  );
}

// Shows a sample, no sample (null), or the overview (undefined).
function show(sample) {
  const browsing = sample !== undefined;
  byId("overview").hidden = browsing;
  byId("samples").hidden = !browsing;
  press([byId("to-overview"), byId("to-samples")], Number(browsing));
  if (browsing) showSample(sample);
}

function go(sample) {
  show(sample);
  // A notebook's frame has no address.
  if (location.protocol !== "about:") history.replaceState(null, "", sample ? `#sample/${keyOf(sample)}` : "#");
}

function followLink() {
  const linked = data.samples.find((sample) => location.hash === `#sample/${keyOf(sample)}`);
  show(linked ?? (data.samples.length === 1 ? data.samples[0] : undefined));
}

byId("overview").append(
  ...data.notes.length ? [el("p.note", {}, data.notes.join(" "))] : [],
  ...data.joint.length ? [el("div.cards", {}, cards(data.joint))] : [],
  el("div.runs", {}, data.runs.map(overview)),
);
byId("to-overview").onclick = () => go(undefined);
byId("to-samples").onclick = () => go(browser.current ?? browser.matches[0] ?? null);
addEventListener("hashchange", followLink);
startBrowser();
followLink();
