// The subject picker: a click adds a positive or negative point prompt, and a drag sets a box prompt.
// `props.outline` is the server's segmentation, {file, selectionKey, path, candidatePaths, error}.
// A coarse outline has no `selectionKey`. Paths are SVG, in a 1000x1000 viewBox.

const BRUSH_RADIUS_SCREEN_PIXELS = 7;
const VIEWBOX_PATH = "M0 0H1000V1000H0Z";
const EMPTY_SELECTION = { subject_point: [], exclude_point: [], subject_box: null, candidate: 0, mend: [] };
const TOOL_HINTS = {
  "positive-point": "Click to choose or add a part, or drag a box.",
  "negative-point": "Click a part to leave it out.",
  "mask-brush": "Paint over what is missing.",
  "mask-eraser": "Paint over what should go.",
};
let gesture = null, keyboardCursor = null;

function createPointMarker(className, [x, y]) {
  const marker = Object.assign(document.createElement("i"), { className }), { width, height } = props.preview;
  Object.assign(marker.style, { left: formatPercent(x, width), top: formatPercent(y, height) });
  return marker;
}

function drawOverlay() {
  const value = cloneValue();
  const outline = props.outline?.file === value.file ? props.outline : null;
  const isPending = !outline || outline.selectionKey !== buildSelectionKey(value);
  panel.classList.toggle("segmenting", isPending);
  findElement(".background-overlay").setAttribute("d", outline?.path ? VIEWBOX_PATH + outline.path : "");
  findElement(".subject-outline").setAttribute("d", outline?.path ?? "");
  positionElement(findElement(".selection-box"), gesture?.box ?? value.subject_box);
  findElement(".prompt-points").replaceChildren(
    ...(value.subject_point ?? []).map((point) => createPointMarker("positive-point", point)),
    ...(value.exclude_point ?? []).map((point) => createPointMarker("negative-point", point)),
    ...(keyboardCursor ? [createPointMarker("keyboard-cursor", keyboardCursor)] : []),
  );
  if (isPending) setHint(props.progressMessage ? `${props.progressMessage}…` : "Finding the subject…");
  else setHint(outline.error ?? TOOL_HINTS[activeTool]);
  const [radius, ...coordinates] = gesture?.stroke || (isPending && value.mend?.at(-1)) || [];
  drawStrokes(radius ? [[Math.abs(radius), ...coordinates]] : [], radius < 0 ? "#dc2626" : "#16a34a");
  if (!isPending || !outline?.selectionKey) renderCandidateButtons(outline?.candidatePaths ?? [], value.candidate ?? 0);
}

function renderCandidateButtons(paths, selectedIndex) {
  const buttons = paths.map((path, index) => {
    const button = Object.assign(document.createElement("button"), { type: "button" });
    Object.assign(button, { ariaLabel: `Choice ${index + 1}`, ariaPressed: index === selectedIndex });
    button.append(sourceImage.cloneNode(), findElement(".frame svg").cloneNode(true));
    button.querySelector(".subject-outline").remove();
    button.querySelector(".background-overlay").setAttribute("d", VIEWBOX_PATH + path);
    button.querySelector("img").className = "";
    button.onclick = () => commitChanges({ candidate: index });
    return button;
  });
  findElement(".candidates").replaceChildren(...(buttons.length > 1 ? buttons : []));
}

// Must match `build_selection_key` in previews.py.
function buildSelectionKey(value) {
  return [value.subject_point, value.exclude_point, value.subject_box, value.candidate, value.mend]
    .map((numbers) => [numbers || []].flat(2).join(",")).join(";");
}

function addPromptPoint([x, y], isNegative) {
  const value = cloneValue(), radius = convertToImagePixels(8);
  // The new point replaces any point within `radius`, positive or negative.
  const dropNearbyPoints = (points) =>
    (points ?? []).filter((point) => Math.hypot(point[0] - x, point[1] - y) > radius);
  const changes = {
    subject_point: dropNearbyPoints(value.subject_point),
    exclude_point: dropNearbyPoints(value.exclude_point),
  };
  changes[isNegative ? "exclude_point" : "subject_point"].push(roundToImagePixel([x, y]));
  // Without a box, the first positive point determines the candidate masks.
  const hasNewCandidates = !value.subject_box && `${changes.subject_point[0]}` !== `${value.subject_point?.[0]}`;
  commitChanges(hasNewCandidates ? { ...changes, candidate: 0 } : changes);
}

frame.onpointerdown = (event) => {
  gesture = { startPoint: getImagePoint(event) };
  frame.setPointerCapture(event.pointerId);
  if (activeTool === "positive-point" || activeTool === "negative-point") return;
  const radius = Math.ceil(convertToImagePixels(BRUSH_RADIUS_SCREEN_PIXELS));
  gesture.stroke = [activeTool === "mask-eraser" ? -radius : radius];
  frame.onpointermove(event);
};
frame.onpointermove = (event) => {
  if (!gesture) return;
  if (gesture.stroke) { extendStroke(gesture.stroke, getImagePoint(event)); return drawOverlay(); }
  const box = createBox(gesture.startPoint, getImagePoint(event));
  if (Math.min(box[2] - box[0], box[3] - box[1]) > Math.max(1, convertToImagePixels(8))) {
    gesture.box = box;
    drawOverlay();
  }
};
frame.onpointerup = (event) => {
  if (!gesture) return;
  const { startPoint, box, stroke } = gesture;
  gesture = keyboardCursor = null;
  if (stroke) commitChanges({ mend: [...(cloneValue().mend ?? []), stroke] });
  else if (box) commitChanges({ ...EMPTY_SELECTION, subject_box: box });
  else addPromptPoint(startPoint, activeTool === "negative-point" || event.button === 2 || event.altKey || event.shiftKey);
};
frame.onpointercancel = () => { gesture = null; drawOverlay(); };
frame.oncontextmenu = (event) => event.preventDefault();
frame.onblur = () => { keyboardCursor = null; renderPanel(); };
frame.onkeydown = (event) => {
  const { width, height } = props.preview, direction = ARROW_DIRECTIONS[event.key];
  if (!direction && !["Enter", " ", "Delete"].includes(event.key)) return;
  event.preventDefault();
  keyboardCursor ??= [width / 2, height / 2];
  if (!direction) return addPromptPoint(keyboardCursor, activeTool === "negative-point" || event.key === "Delete");
  const [x, y] = keyboardCursor, step = Math.max(width, height) * (event.shiftKey ? 0.1 : 0.02);
  keyboardCursor = [clamp(x + direction[0] * step, 0, width), clamp(y + direction[1] * step, 0, height)];
  drawOverlay();
};

bindAction("reset-selection", () => commitChanges(EMPTY_SELECTION));
watch(["outline", "progressMessage"], renderPanel);
selectTool(DEFAULT_TOOL);
