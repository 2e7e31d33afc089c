// Shared by subject_picker.js and scene_editor.js, which define `drawOverlay`: upload, coordinates, strokes and undo.
// Gradio provides `element`, `props`, `trigger`, `upload` and `watch`.
// `props.preview` is {src, width, height}: a downscaled image, with the size of the original.
// Coordinates are in pixels of the original, which stays on the server.

const CANVAS_SIZE_PIXELS = 640;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const findElement = (selector) => element.querySelector(selector);
const findElements = (selector) => [...element.querySelectorAll(selector)];
const panel = findElement(".panel"), frame = findElement(".frame"), canvas = findElement("canvas");
const sourceImage = findElement(".source-image"), fileInput = findElement("input[type=file]");
const toolButtons = findElements("button[data-tool]"), undoStack = [];
const DEFAULT_TOOL = toolButtons[0].dataset.tool;
let activeTool = DEFAULT_TOOL;

const clamp = (value, minimum, maximum) => Math.min(maximum, Math.max(minimum, value));
const formatPercent = (part, total) => `${(100 * part) / total}%`;
const setHint = (text) => { findElement(".hint").textContent = text; };
const cloneValue = () => JSON.parse(JSON.stringify(props.value ?? {}));

function bindAction(action, handler) {
  for (const button of findElements(`[data-action=${action}]`)) button.onclick = handler;
}

function getImagePoint(event) {
  const bounds = frame.getBoundingClientRect();
  return [
    ((event.clientX - bounds.left) / bounds.width) * props.preview.width,
    ((event.clientY - bounds.top) / bounds.height) * props.preview.height,
  ];
}

function roundToImagePixel([x, y]) {
  return [clamp(x, 0, props.preview.width - 1), clamp(y, 0, props.preview.height - 1)].map(Math.round);
}

function convertToImagePixels(screenPixels) {
  return screenPixels * (props.preview.width / frame.getBoundingClientRect().width);
}

function createBox([x0, y0], [x1, y1]) {
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map(Math.round);
}

// `box` is [left, top, right, bottom]. Without one, `node` is hidden.
function positionElement(node, box) {
  node.hidden = !box;
  if (!box) return;
  const { width, height } = props.preview;
  Object.assign(node.style, {
    left: formatPercent(box[0], width), top: formatPercent(box[1], height),
    width: formatPercent(box[2] - box[0], width), height: formatPercent(box[3] - box[1], height),
  });
}

// A stroke is [radius, x0, y0, x1, y1, ...]. A negative radius erases.
function extendStroke(stroke, [x, y]) {
  const hasMoved = stroke.length < 3 || Math.hypot(x - stroke.at(-2), y - stroke.at(-1)) > convertToImagePixels(3);
  if (hasMoved && stroke.length < 2 * props.maxStrokePoints) stroke.push(Math.round(x), Math.round(y));
}

// Clears the canvas first. The returned `scale` is in canvas pixels per image pixel.
function drawStrokes(strokes, color = "#6366f1") {
  const { width, height } = props.preview, scale = CANVAS_SIZE_PIXELS / Math.max(width, height);
  Object.assign(canvas, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { lineCap: "round", lineJoin: "round", strokeStyle: color });
  for (const [radius, ...coordinates] of strokes) {
    context.globalCompositeOperation = radius < 0 ? "destination-out" : "source-over";
    context.lineWidth = 2 * Math.abs(radius) * scale;
    context.beginPath();
    context.moveTo(coordinates[0] * scale, coordinates[1] * scale);
    for (let index = 0; index < coordinates.length; index += 2) {
      context.lineTo(coordinates[index] * scale, coordinates[index + 1] * scale);
    }
    context.stroke();
  }
  return { context, scale };
}

function commitChanges(changes) {
  undoStack.push(cloneValue());
  props.value = { ...cloneValue(), ...changes };
  renderPanel();
}

// With an empty stack, the server restores the last entry of `scene_history`. See scene_panel.py.
function undoChange() {
  if (!undoStack.length) return cloneValue().scene_history?.length && trigger("previous_scene_requested");
  props.value = undoStack.pop();
  renderPanel();
}

function renderPanel() {
  const { preview } = props;
  panel.classList.toggle("empty", !preview);
  findElement("[data-action=undo]").disabled = !undoStack.length && !cloneValue().scene_history?.length;
  if (!preview) return;
  if (sourceImage.getAttribute("src") !== preview.src) sourceImage.src = preview.src;
  frame.style.setProperty("--aspect-ratio", preview.width / preview.height);
  drawOverlay();
}

async function uploadFile(file) {
  if (!file) return;
  const maxMegabytes = Number(panel.dataset.maxFileMegabytes);
  if (file.size > maxMegabytes * 1e6) return setHint(`This file is larger than ${maxMegabytes} MB; save it as a JPEG.`);
  panel.classList.add("uploading");
  try {
    trigger("file_uploaded", { file: (await upload(file)).path });
  } catch (error) {
    const diskFullMessage = /^HTTP 507: (.*)/.exec(error.message)?.[1];
    setHint(diskFullMessage ?? "The upload did not arrive; check the connection and try again.");
  } finally {
    panel.classList.remove("uploading");
    fileInput.value = "";
  }
}

function selectTool(tool) {
  activeTool = panel.dataset.tool = tool;
  for (const button of toolButtons) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  renderPanel();
}

for (const button of toolButtons) button.onclick = () => selectTool(button.dataset.tool);
bindAction("choose-file", () => fileInput.click());
bindAction("undo", undoChange);
bindAction("toggle-secondary-tools", ({ target }) => {
  const toolbar = findElement(".secondary-tools");
  toolbar.hidden = !toolbar.hidden;
  target.ariaExpanded = !toolbar.hidden;
  if (toolbar.hidden && toolbar.querySelector("[aria-pressed=true][data-tool]")) selectTool(DEFAULT_TOOL);
});
fileInput.onchange = () => uploadFile(fileInput.files[0]);
panel.ondragover = (event) => event.preventDefault();
panel.ondrop = (event) => { event.preventDefault(); uploadFile(event.dataTransfer.files[0]); };
panel.onpaste = (event) => uploadFile(event.clipboardData.files[0]);
panel.onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z") { event.preventDefault(); undoChange(); }
};

watch("value", renderPanel);
watch("preview", () => { undoStack.length = 0; renderPanel(); });
