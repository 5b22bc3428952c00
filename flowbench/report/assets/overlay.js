// A sample's pictures or frames, with patches painted over them.

const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const BOX = "#ff3d8b";
const POINTED = "#ffffff";
// By the overlay's title, so that they last from sample to sample.
const choices = new Map();

function viridis(share) {
  const place = share * (VIRIDIS.length - 1);
  const step = Math.min(Math.floor(place), VIRIDIS.length - 2);
  return `rgb(${VIRIDIS[step].map((from, i) => Math.round(from + (VIRIDIS[step + 1][i] - from) * (place - step)))})`;
}

// Each frame with its picture, and its patches' indices by grid, the finest first.
function framesOf(sample, patches) {
  return sample.media.flatMap(({ frames, size, name }, media) => frames.map((source, number) => {
    const inFrame = [...patches.keys()].filter((index) => {
      const [owner, first, last] = patches[index];
      return owner === media && first <= number && number <= last;
    });
    const grids = [...Map.groupBy(inFrame, (index) => patches[index][3]).values()].sort((a, b) => b.length - a.length);
    const boxes = sample.regions.filter((r) => r.media === media && r.frame === number).map((region) => region.box);
    const picture = new Image();
    if (source !== null) picture.src = storedPicture(source);
    return { size, name, grids, boxes, picture, loaded: picture.decode().catch(() => {}) };
  }));
}

// `cells` are [box, colour], and `pointed` is a box. An `edge` shows dark cells on a dark picture.
function paintFrame(canvas, frame, cells, { opacity, edge }, pointed) {
  const pen = canvas.getContext("2d");
  const rectangle = (box) => {
    const [left, top, right, bottom] = box.map((edge) => Math.round((edge * canvas.width) / frame.size[0]));
    return [left, top, right - left, bottom - top];
  };
  pen.reset();
  if (frame.picture.naturalWidth) pen.drawImage(frame.picture, 0, 0, canvas.width, canvas.height);
  Object.assign(pen, { globalAlpha: opacity, strokeStyle: edge, lineWidth: 1.5 });
  for (const [box, colour] of cells.filter(([, colour]) => colour)) {
    pen.fillStyle = colour;
    pen.fillRect(...rectangle(box));
    if (edge) pen.strokeRect(...rectangle(box));
  }
  Object.assign(pen, { globalAlpha: 1, lineWidth: Math.max(canvas.width, canvas.height) / 160, strokeStyle: BOX });
  frame.boxes.forEach((box) => pen.strokeRect(...rectangle(box)));
  pen.strokeStyle = POINTED;
  if (pointed) pen.strokeRect(...rectangle(pointed));
}

// How some shadings of one scale colour the `shown` patches, and the key to that.
function palette(shadings, shown) {
  const [{ values, chosen, hide, name, scale }] = shadings;
  if (values) {
    // A few sink patches would otherwise take the whole colour scale.
    const sorted = shadings.flatMap((shading) => shown.map((index) => shading.values[index] ?? 0)).sort((a, b) => a - b);
    const low = sorted[0] ?? 0;
    const high = [sorted[Math.floor(data.look.topShare * (sorted.length - 1))], sorted.at(-1)].find((value) => value > low) ?? low;
    const share = (value) => Math.min(Math.max((value - low) / (high - low || 1), 0), 1);
    const colourOf = (shading, index) => viridis(share(shading.values[index]));
    return { opacity: 0.62, colourOf, key: rampKey(low, high, viridis, scale || name, high < sorted.at(-1)) };
  }
  const [marked, fill] = [new Set(chosen), hide ? "#000000" : "#e69f00"];
  const key = chosen && [boxSwatch({ fill, stroke: GREY }), `${name}: ${marked.size} patch${marked.size === 1 ? "" : "es"}`];
  return { opacity: hide ? 0.75 : 0.5, edge: hide && GREY, colourOf: (_, index) => marked.has(index) && fill, key };
}

function overlay(piece, sample) {
  const { patches } = piece;
  const frames = framesOf(sample, patches);
  const byScale = Map.groupBy(piece.shadings, (shading) => (shading.values && shading.scale) || shading);
  const maps = [...byScale.values(), [{ name: "picture alone" }]];
  const nameOf = (map) => (map.length > 2 ? `${map[0].name} to ${map.at(-1).name}` : map.map((s) => s.name).join(" | "));
  if (!choices.has(piece.title)) choices.set(piece.title, { grid: 0 });
  const choice = choices.get(piece.title);
  const chosenMap = () => maps.find((map) => nameOf(map) === choice.map) ?? maps[0];
  const shown = (frame) => frame.grids[Math.min(choice.grid, frame.grids.length - 1)] ?? [];
  const [stage, keysOnPage] = [el("div.maps"), el("div.keys")];
  const lens = piece.words && patchLens(piece, () => views.flat().forEach((view) => view.paint()));
  let views, keys;

  function frameView(frame, shading, colours) {
    const scale = (frames.length > 4 ? 520 : 1000) / Math.max(...frame.size);
    const [width, height] = frame.size.map((length) => Math.max(1, length * scale));
    const canvas = el("canvas", { width, height, role: "img", ariaLabel: frame.name || "picture" });
    const cells = shown(frame).map((index) => [patches[index].slice(4), colours.colourOf(shading, index)]);
    const paint = () => {
      const pointed = shown(frame).includes(lens?.patch()) && patches[lens.patch()].slice(4);
      paintFrame(canvas, frame, cells, colours, pointed);
    };
    const patchAt = ({ offsetX, offsetY }) => {
      const [x, y] = [(offsetX / canvas.clientWidth) * frame.size[0], (offsetY / canvas.clientHeight) * frame.size[1]];
      return shown(frame)[cells.findIndex(([[x1, y1, x2, y2]]) => x1 <= x && x < x2 && y1 <= y && y < y2)];
    };
    if (lens) {
      canvas.onpointermove = (event) => lens.point(patchAt(event));
      canvas.onclick = (event) => lens.hold(patchAt(event));
    }
    return { canvas, paint, painted: frame.loaded.then(paint) };
  }

  function update(change) {
    Object.assign(choice, change);
    const map = chosenMap();
    const colours = palette(map, frames.flatMap(shown));
    const boxKey = [boxSwatch({ fill: "none", stroke: BOX, "stroke-width": 2 }), "box of the object that is asked about"];
    keys = [colours.key, sample.regions.length > 0 && boxKey].filter(Boolean);
    views = map.map((shading) => frames.map((frame) => frameView(frame, shading, colours)));
    replace(stage, views.map((row, index) => el("div", {},
      map.length > 1 && el("h4", {}, map[index].name),
      el("div.frames", {}, row.map((view) => view.canvas)),
    )));
    replace(keysOnPage, keys.map(keyOnPage));
  }
  update({});

  const gridNames = (frames[0]?.grids ?? []).map((grid) => `grid of ${grid.length}`);
  return {
    body: el("div", {},
      maps.length > 1 && chooser(maps.map(nameOf), (i) => update({ map: nameOf(maps[i]) }), maps.indexOf(chosenMap())),
      el("div.stage", {}, stage, lens?.body),
      keysOnPage,
      gridNames.length > 1 && chooser(gridNames, (grid) => update({ grid }), Math.min(choice.grid, gridNames.length - 1)),
    ),
    async drawing() {
      await Promise.all(views.flat().map((view) => view.painted));
      return overlayInPrint(views, chosenMap(), keys, lens);
    },
    csv: () => csvText(overlayNumbers(piece)),
  };
}

function overlayInPrint(views, map, keys, lens) {
  const count = views.flat().length;
  const whole = count > 2 ? TWO_COLUMNS : COLUMN;
  const across = Math.min(views[0].length > 1 ? views[0].length : count, count === 5 ? 5 : 4);
  const width = (whole - 4 * (across - 1)) / across;
  const picture = ({ canvas }) => {
    const height = (width * canvas.height) / canvas.width;
    return block(width, height, svg("image", { width, height, href: canvas.toDataURL("image/jpeg", 0.95) }));
  };
  const rows = views.map((row, i) => stacked([map.length > 1 && textBlock(map[i].name), inLines(row.map(picture), whole, 4)], 0));
  return { ...stacked([inLines(rows, whole, 4), lens?.drawing(whole), keysInPrint(keys, whole)]), width: whole };
}

function overlayNumbers({ patches, shadings, words }) {
  const columns = shadings.map(({ values, chosen }) => {
    const marked = new Set(chosen);
    return values ?? patches.map((_, index) => Number(marked.has(index)));
  });
  const header = ["patch", "media", "first frame", "last frame", "grid", "x1", "y1", "x2", "y2"];
  return [
    [...header, ...shadings.map((shading) => shading.name), ...(words?.[0] ?? []).map((_, layer) => `layer ${layer}`)],
    ...patches.map((patch, index) => [index, ...patch, ...columns.map((column) => column[index]), ...(words?.[index] ?? [])]),
  ];
}

// One patch's words, by layer. It follows the pointer until a click holds a patch.
function patchLens(piece, repaint) {
  const body = el("div.lens");
  let [patch, isHeld] = [piece.shadings[0]?.chosen?.[0] ?? 0, false];
  const weight = (layer) => piece.word_weights?.[patch][layer] ?? 0;
  const write = () => replace(body,
    el("strong", {}, `Patch ${patch}, by layer`),
    el("span.hint", {}, isHeld ? "Held. Choose it again to let go." : "Click or tap a patch to hold it."),
    el("ol", {}, piece.words[patch].map((word, layer) =>
      el("li", { style: `background: ${warm(weight(layer))}` }, el("span", {}, layer), oneLine(word)),
    )),
    piece.word_weights && keyOnPage(rampKey(0, 1, warm, "probability")),
  );
  const show = (index) => {
    patch = index;
    write();
    repaint();
  };
  write();
  return {
    body,
    patch: () => patch,
    point: (index) => !isHeld && index !== undefined && index !== patch && show(index),
    hold(index) {
      if (index === undefined) return;
      isHeld = !isHeld || index !== patch;
      show(index);
    },
    drawing: (width) => stacked([
      inLines(piece.words[patch].map((word, layer) => textBlock(`${layer} ${oneLine(word)}`, warmInPrint(weight(layer)), 2)), width, 2),
      piece.word_weights && keysInPrint([rampKey(0, 1, warmInPrint, "probability of the outlined patch's word")], width),
    ]),
  };
}
