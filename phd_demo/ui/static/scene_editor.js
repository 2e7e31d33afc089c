// The scene editor: the editing area, and the subject's pose. A change of pose sends no request.
// The value's box, rotate and flip are the keywords of `compose`.
// `props.sprite` is the cutout's preview; see `build_sprite_preview` in previews.py.
// `props.occluders` is {file, previewsByPoint}, keyed by "x,y", or {error}.

const BRUSH_RADIUS_FRACTION = 0.035; // of the scene's longer side
const SNAP_TOLERANCE_DEGREES = 3;
const TOOL_HINTS = {
  move: "Drag to move it. The corner resizes and the top handle turns it.",
  box: "Drag out the area that the subject should fill.",
  brush: "Paint the area that the subject should fill.",
  eraser: "Rub out part of the painted area.",
  light: "Drag to where the light is; shadows fall away from it. Tap the sun to let the scene decide.",
  occluder: "Click something that should stay in front. Click it again to let it go.",
};
const sprite = findElement(".sprite"), spriteImage = findElement(".sprite img");
const lightHandle = findElement(".light-handle"), occluderLayer = findElement(".occluders");
const pointers = new Map(); // image points, by pointer id
let gesture = null, lastOccluderKey = null;

// The [left, top, right, bottom] of the flipped and rotated subject, relative to its center,
// at scale 1. See `Pose` in placement.py.
function computeRotatedBounds({ rotate = 0, flip = false }) {
  const angle = (rotate * Math.PI) / 180, cos = Math.cos(angle), sin = Math.sin(angle);
  const vertices = props.sprite.convexHull.map(([x, y]) => [flip ? -x : x, y]);
  const xs = vertices.map(([x, y]) => cos * x + sin * y), ys = vertices.map(([x, y]) => cos * y - sin * x);
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

// A pose is {x, y, scale, rotate, flip}, where (x, y) is the subject's center in the scene.
function computePose(value) {
  const [left, top, right, bottom] = computeRotatedBounds(value), { width, height } = props.preview;
  const orientation = { rotate: value.rotate ?? 0, flip: value.flip ?? false };
  if (value.in_place) {
    const { center, sourceSize } = props.sprite, scale = Math.min(width / sourceSize[0], height / sourceSize[1]);
    const x = width / 2 + (center[0] - sourceSize[0] / 2) * scale;
    return { ...orientation, scale, x, y: height + (center[1] - sourceSize[1]) * scale };
  }
  const { box } = value, { defaultSizeFractions: [widthFraction, heightFraction], baselineFraction } = props.sprite;
  const targetSize = box ? [box[2] - box[0], box[3] - box[1]] : [widthFraction * width, heightFraction * height];
  const scale = Math.min(targetSize[0] / (right - left), targetSize[1] / (bottom - top));
  const x = (box ? (box[0] + box[2]) / 2 : width / 2) - (scale * (left + right)) / 2;
  const y = box ? (box[1] + box[3] - scale * (top + bottom)) / 2 : baselineFraction * height - scale * bottom;
  return { ...orientation, scale, x, y };
}

function convertPoseToSettings(pose) {
  const { width, height } = props.preview, longSide = Math.max(...props.sprite.size);
  const scale = clamp(pose.scale, 8 / longSide, (4 * Math.max(width, height)) / longSide);
  const rotate = Math.round((((pose.rotate % 360) + 540) % 360 - 180) * 10) / 10;
  const [left, top, right, bottom] = computeRotatedBounds({ ...pose, rotate }).map((edge) => edge * scale);
  // The subject always overlaps the scene, so that it can be dragged again.
  const minOverlap = 0.15 * Math.min(right - left, bottom - top, width, height);
  const x = clamp(pose.x, minOverlap - right, width - minOverlap - left);
  const y = clamp(pose.y, minOverlap - bottom, height - minOverlap - top);
  const box = createBox([x + left, y + top], [x + Math.max(right, left + 1), y + Math.max(bottom, top + 1)]);
  return { box, rotate, flip: pose.flip, in_place: false, strokes: [] };
}

function computeStrokeBounds(strokes) {
  const { context, scale } = drawStrokes(strokes), { width, height } = canvas;
  const pixels = context.getImageData(0, 0, width, height).data;
  let [left, top, right, bottom] = [width, height, 0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (pixels[4 * (y * width + x) + 3] < 128) continue;
      left = Math.min(left, x); right = Math.max(right, x + 1);
      top = Math.min(top, y); bottom = Math.max(bottom, y + 1);
    }
  }
  if (!right) return null;
  return [Math.floor(left / scale), Math.floor(top / scale), Math.ceil(right / scale), Math.ceil(bottom / scale)];
}

function drawOverlay() {
  const value = { ...cloneValue(), ...gesture?.changes };
  drawStrokes(value.strokes ?? []);
  const isBoxVisible = (activeTool === "box" || value.erase || !props.sprite) && !value.strokes?.length;
  positionElement(findElement(".selection-box"), isBoxVisible ? value.box : null);
  sprite.hidden = !props.sprite;
  for (const button of findElements(".needs-subject")) button.disabled = !props.sprite;
  setHint(props.sprite || activeTool !== "move" ? TOOL_HINTS[activeTool] : "Drag out where the subject should go.");
  findElement("[data-action=toggle-erase]").ariaPressed = Boolean(value.erase);
  positionElement(lightHandle, value.light && [...value.light, ...value.light]);
  drawOccluders(value);
  if (!props.sprite) return;
  const { x, y, scale, rotate, flip } = computePose(value), { size, src } = props.sprite;
  const [halfWidth, halfHeight] = size.map((side) => (side * scale) / 2);
  positionElement(sprite, [x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight]);
  sprite.style.rotate = `${-rotate}deg`;
  spriteImage.style.scale = flip ? "-1 1" : "";
  if (spriteImage.getAttribute("src") !== src) spriteImage.src = src;
}

// Also requests the previews that are missing, once for each set of points.
function drawOccluders({ file, in_front: points }) {
  const previews = (props.occluders?.file === file && props.occluders?.previewsByPoint) || {};
  const images = (points ?? []).filter((point) => previews[point]).map((point) => {
    const image = Object.assign(new Image(), { src: previews[point].src, alt: "" });
    positionElement(image, previews[point].box);
    return image;
  });
  const occluderKey = `${file} ${points}`, renderKey = `${occluderKey} ${images.length}`;
  if (occluderLayer.dataset.renderKey !== renderKey) occluderLayer.replaceChildren(...images);
  occluderLayer.dataset.renderKey = renderKey;
  const isPreviewMissing = images.length < (points?.length ?? 0);
  if (isPreviewMissing) setHint(props.occluders?.error ?? "Cutting it out…");
  // Deferred, so that Gradio sends the new value with the event.
  if (isPreviewMissing && lastOccluderKey !== occluderKey) setTimeout(() => trigger("occluders_requested"));
  lastOccluderKey = occluderKey;
}

function isOpaqueAt(image, [clientX, clientY]) {
  const bounds = image.getBoundingClientRect(), context = new OffscreenCanvas(1, 1).getContext("2d");
  context.drawImage(image, bounds.left - clientX, bounds.top - clientY, bounds.width, bounds.height);
  return context.getImageData(0, 0, 1, 1).data[3] > 127;
}

function toggleOccluder(event) {
  const points = cloneValue().in_front ?? [], images = findElements(".occluders img");
  const hitIndex = images.findIndex((image) => isOpaqueAt(image, [event.clientX, event.clientY]));
  const drawnPoints = points.filter((point) => props.occluders?.previewsByPoint?.[point]);
  if (hitIndex >= 0) commitChanges({ in_front: points.filter((point) => point !== drawnPoints[hitIndex]) });
  else if (points.length >= props.maxOccluders) setHint(`Up to ${props.maxOccluders} things can stay in front.`);
  else commitChanges({ in_front: [...points, roundToImagePixel(getImagePoint(event))] });
}

// A tracker maps the pointers' image points to changes of the value, or to null for no change.

function createBoxTracker(startPoint) {
  return ([point]) => {
    const box = createBox(startPoint, point), minSide = Math.max(1, convertToImagePixels(8));
    return box[2] - box[0] < minSide || box[3] - box[1] < minSide ? null : { box, in_place: false, strokes: [] };
  };
}

function createStrokeTracker() {
  const radius = Math.ceil(BRUSH_RADIUS_FRACTION * Math.max(props.preview.width, props.preview.height));
  const stroke = [activeTool === "eraser" ? -radius : radius], previousStrokes = cloneValue().strokes ?? [];
  return ([point]) => {
    if (stroke[0] < 0 && !previousStrokes.length) return null;
    extendStroke(stroke, point);
    return { strokes: [...previousStrokes, stroke] };
  };
}

// A segment's length, which is never 0, and its anticlockwise angle in degrees.
function measureSegment([x0, y0], [x1, y1]) {
  return [Math.hypot(x1 - x0, y1 - y0) || 1, (Math.atan2(y0 - y1, x1 - x0) * 180) / Math.PI];
}

function snapToRightAngle(degrees) {
  const nearest = 90 * Math.round(degrees / 90);
  return Math.abs(degrees - nearest) < SNAP_TOLERANCE_DEGREES ? nearest : degrees;
}

// One pointer translates, or drags `handle` ("resize" or "rotate"). Two pointers do all three.
function createPoseTracker(handle) {
  const startPose = computePose({ ...cloneValue(), ...gesture?.changes }), startPoints = [...pointers.values()];
  const computeMean = (points, axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length;
  return (currentPoints) => {
    const isPinch = currentPoints.length > 1;
    const getEndpoints = (points) => (isPinch ? points : [[startPose.x, startPose.y], points[0]]);
    const [length, angle] = measureSegment(...getEndpoints(currentPoints));
    const [startLength, startAngle] = measureSegment(...getEndpoints(startPoints));
    const pose = { ...startPose };
    if (isPinch || handle === "resize") pose.scale *= length / startLength;
    if (isPinch || handle === "rotate") pose.rotate = snapToRightAngle(startPose.rotate + angle - startAngle);
    if (isPinch || !handle) {
      pose.x += computeMean(currentPoints, 0) - computeMean(startPoints, 0);
      pose.y += computeMean(currentPoints, 1) - computeMean(startPoints, 1);
    }
    return convertPoseToSettings(pose);
  };
}

frame.onpointerdown = (event) => {
  if (event.button || (gesture && !gesture.changesPose)) return;
  if (activeTool === "occluder") return toggleOccluder(event);
  pointers.set(event.pointerId, getImagePoint(event));
  frame.setPointerCapture(event.pointerId);
  if (gesture || (activeTool === "move" && sprite.contains(event.target))) {
    gesture = { ...gesture, changesPose: true, tracker: createPoseTracker(event.target.dataset.handle) };
  } else if (activeTool === "light" || event.target === lightHandle) {
    const tracker = ([point]) => ({ light: roundToImagePixel(point) });
    gesture = { tracker, changes: event.target === lightHandle ? { light: null } : tracker([getImagePoint(event)]) };
  } else if (activeTool === "brush" || activeTool === "eraser") {
    gesture = { tracker: createStrokeTracker() };
    frame.onpointermove(event);
  } else gesture = { tracker: createBoxTracker(getImagePoint(event)) };
};
frame.onpointermove = (event) => {
  if (!pointers.has(event.pointerId)) return;
  pointers.set(event.pointerId, getImagePoint(event));
  gesture.changes = gesture.tracker([...pointers.values()]);
  drawOverlay();
};
frame.onpointerup = frame.onpointercancel = (event) => {
  if (!pointers.delete(event.pointerId)) return;
  if (pointers.size) { gesture.tracker = createPoseTracker(); return; }
  const { changes } = gesture;
  gesture = null;
  if (!changes || event.type === "pointercancel") return drawOverlay();
  if (changes.strokes?.length) Object.assign(changes, { box: computeStrokeBounds(changes.strokes), in_place: false });
  commitChanges(changes);
  if (activeTool === "box") selectTool("move");
};

function flipSubject() {
  const value = cloneValue();
  commitChanges({ flip: !value.flip, rotate: -(value.rotate ?? 0) });
}

frame.onkeydown = (event) => {
  if (!props.sprite || event.ctrlKey || event.metaKey || event.altKey) return;
  const pose = computePose(cloneValue()), light = cloneValue().light ?? [pose.x, 0];
  const commitPose = (changes) => commitChanges(convertPoseToSettings({ ...pose, ...changes }));
  const direction = ARROW_DIRECTIONS[event.key];
  const step = Math.max(1, props.preview.width * (event.shiftKey ? 0.05 : 0.005));
  const scaleFactor = { "+": 1.05, "=": 1.05, "-": 1 / 1.05 }[event.key];
  const rotationDegrees = { "[": 3, "]": -3 }[event.key];
  if (direction && activeTool === "light") {
    commitChanges({ light: roundToImagePixel(light.map((coordinate, axis) => coordinate + 4 * direction[axis] * step)) });
  } else if (direction) commitPose({ x: pose.x + direction[0] * step, y: pose.y + direction[1] * step });
  else if (scaleFactor) commitPose({ scale: pose.scale * scaleFactor });
  else if (rotationDegrees) commitPose({ rotate: pose.rotate + rotationDegrees });
  else if (event.key === "f") flipSubject();
  else return;
  event.preventDefault();
};

bindAction("flip", flipSubject);
bindAction("set-in-place", () => commitChanges({ in_place: true, box: null, rotate: 0, strokes: [] }));
bindAction("toggle-erase", () => {
  const value = cloneValue();
  commitChanges({ erase: !value.erase });
  if (!value.erase && !value.box) selectTool("box");
});
watch(["sprite", "occluders"], renderPanel);
selectTool(DEFAULT_TOOL);
