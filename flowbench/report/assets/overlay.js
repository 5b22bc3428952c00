// A sample's pictures or frames, with patches painted over them.

const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

function viridis(share, alpha = 1) {
  const place = share * (VIRIDIS.length - 1);
  const step = Math.min(Math.floor(place), VIRIDIS.length - 2);
  const mixed = VIRIDIS[step].map((from, i) => from + (VIRIDIS[step + 1][i] - from) * (place - step));
  return `rgba(${mixed}, ${alpha})`;
}

// A canvas for each frame. `grids` lists its patches' indices by grid, the finest first.
function frameViews(sample, patches, paint) {
  return sample.media.flatMap((media, m) => media.frames.map((source, frame) => {
    const scale = 900 / Math.max(...media.size);
    const [width, height] = media.size.map((length) => Math.max(1, length * scale));
    const canvas = el("canvas", { width, height, role: "img", ariaLabel: media.name || "picture" });
    const grids = new Map();
    patches.forEach(([owner, first, last, grid], index) => {
      if (owner !== m || frame < first || frame > last) return;
      if (!grids.has(grid)) grids.set(grid, []);
      grids.get(grid).push(index);
    });
    const picture = new Image();
    const view = {
      canvas,
      size: media.size,
      grids: [...grids.values()].sort((a, b) => b.length - a.length),
      draw() {
        const pen = canvas.getContext("2d");
        const rectangle = ([x1, y1, x2, y2]) => {
          const [left, top, right, bottom] = [x1, y1, x2, y2].map((edge) => Math.round(edge * scale));
          return [left, top, right - left, bottom - top];
        };
        pen.clearRect(0, 0, width, height);
        if (picture.naturalWidth) pen.drawImage(picture, 0, 0, width, height);
        pen.lineWidth = 3;
        paint(view, pen, rectangle);
        pen.strokeStyle = "white";
        for (const region of sample.regions) {
          if (region.media === m && region.frame === frame) pen.strokeRect(...rectangle(region.box));
        }
      },
    };
    picture.onload = view.draw;
    if (source !== null) picture.src = stored(source);
    return view;
  }));
}

function pictures(sample) {
  return el("div.frames", {}, frameViews(sample, [], () => {}).map((view) => view.canvas));
}

function overlay(piece, sample) {
  const patches = stored(piece.patches);
  const state = { shading: piece.shadings[0], grid: 0, pointed: -1 };
  const shown = (view) => view.grids[Math.min(state.grid, view.grids.length - 1)] ?? [];
  const key = el("div");
  let colourOf;

  const views = frameViews(sample, patches, (view, pen, rectangle) => {
    for (const index of shown(view)) {
      pen.fillStyle = colourOf(index);
      pen.fillRect(...rectangle(patches[index].slice(4)));
    }
    pen.strokeStyle = "#56B4E9";
    if (shown(view).includes(state.pointed)) pen.strokeRect(...rectangle(patches[state.pointed].slice(4)));
  });

  function update(change) {
    const { values, chosen, hide, name } = Object.assign(state, change).shading ?? {};
    if (values) {
      // A few sink patches would otherwise take the whole colour scale.
      const sorted = views.flatMap(shown).map((index) => values[index]).sort((a, b) => a - b);
      const [low, high] = [sorted[0] ?? 0, sorted[Math.floor(0.98 * (sorted.length - 1))] ?? 0];
      colourOf = (index) => viridis(Math.min((values[index] - low) / (high - low || 1), 1), 0.62);
      const ramp = [0, 0.25, 0.5, 0.75, 1].map((share) => viridis(share));
      replace(key, legend(low, high, ramp, `and above: ${name}`));
    } else {
      const marked = new Set(chosen);
      colourOf = (index) => (!marked.has(index) ? "transparent" : hide ? "#000000bb" : "#e69f0080");
      replace(key, chosen && el("p.quiet", {}, `${marked.size} patches ${hide ? "darkened" : "marked"}.`));
    }
    views.forEach((view) => view.draw());
  }

  const lens = piece.words && el("div.lens");
  function point(index) {
    if (index === undefined || index === state.pointed) return;
    update({ pointed: index });
    const words = piece.words[index].map((word, layer) => {
      const style = `background: ${warm(piece.word_weights?.[index][layer] ?? 0)}`;
      return el("li", { style }, el("span", {}, layer), oneLine(word));
    });
    const key = legend(0, 1, `${warm(0)}, ${warm(1)}`, "probability");
    replace(lens, el("strong", {}, `Patch ${index}, by layer`), el("ol", {}, words), key);
  }
  for (const view of lens ? views : []) {
    view.canvas.onpointermove = ({ offsetX, offsetY }) => {
      const x = (offsetX / view.canvas.clientWidth) * view.size[0];
      const y = (offsetY / view.canvas.clientHeight) * view.size[1];
      const holds = ([x1, y1, x2, y2]) => x1 <= x && x < x2 && y1 <= y && y < y2;
      point(shown(view).find((index) => holds(patches[index].slice(4))));
    };
  }
  update({});
  if (lens) point(state.shading?.chosen?.[0] ?? 0);

  const names = [...piece.shadings.map((shading) => shading.name), "picture alone"];
  const grids = views[0]?.grids ?? [];
  const gridNames = grids.map((grid) => `grid of ${grid.length}`);
  return el("div", {},
    chooser(names, (index) => update({ shading: piece.shadings[index] })),
    el("div.stage", {}, el("div.frames", {}, views.map((view) => view.canvas)), lens),
    key,
    grids.length > 1 && chooser(gridNames, (grid) => update({ grid })),
  );
}
