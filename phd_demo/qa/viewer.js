// A grid of labeled images with synchronized zoom and pan, shared by the page and the batch report.
// `view` is {panes: [{src, label, note}], size: [width, height], seamPoint: [x, y], startsOnSeam},
// in image pixels. Without `size` there is no zoom. Labels are inserted as text, never as HTML.

function showViewer(root, view) {
  const ZOOM_STEP_FACTOR = 1.6;
  const PAN_STEPS = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] };
  const appendElement = (tag, className, parent, textContent = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
  root.replaceChildren();
  if (!view?.panes.length) return;
  const toolbar = view.size && appendElement("div", "viewer-toolbar", root);
  const grid = appendElement("div", "viewer-grid", root);
  grid.dataset.paneCount = view.panes.length;
  const viewports = view.panes.map(({ src, label, note }) => {
    const figure = appendElement("figure", "", grid), viewport = appendElement("div", "viewer-viewport", figure);
    Object.assign(appendElement("img", "", viewport), { src, alt: label, draggable: false });
    appendElement("span", "", appendElement("figcaption", "", figure, label), note);
    return viewport;
  });
  grid.classList.toggle("no-zoom", !view.size);
  if (!view.size) return;

  const [width, height] = view.size, pointers = new Map(), zoomOutput = appendElement("output", "", toolbar);
  // At `zoom` 1 the image fits its viewport. `center` is in fractions of the image.
  let zoom = 1, center = [0.5, 0.5], hasDragged = false;
  // Device pixels per image pixel at `zoom` 1.
  const getFitScale = () => ((viewports[0].clientWidth || 300) * devicePixelRatio) / width;
  function setView(nextZoom, nextCenter = center) {
    zoom = Math.min(Math.max(nextZoom, 1), Math.max(2, 16 / getFitScale()));
    center = nextCenter.map((fraction) => Math.min(1 - 0.5 / zoom, Math.max(0.5 / zoom, fraction)));
    const translation = center.map((fraction) => `${100 * (0.5 - fraction * zoom)}%`);
    grid.style.setProperty("--image-transform", `translate(${translation}) scale(${zoom})`);
    grid.classList.toggle("zoomed", zoom > 1);
    grid.classList.toggle("pixelated", zoom * getFitScale() > 1.9);
    zoomOutput.textContent = `${Math.round(100 * zoom * getFitScale())}%`;
  }
  // The pointer's offset from the viewport's center, in fractions of the viewport.
  function getPointerOffset(event) {
    const bounds = event.currentTarget.getBoundingClientRect();
    return [(event.clientX - bounds.left) / bounds.width - 0.5, (event.clientY - bounds.top) / bounds.height - 0.5];
  }
  // Multiply `zoom` by `factor`, and move the image point at the offset `from` to the offset `to`.
  function panAndZoom(from, to, factor) {
    const nextZoom = Math.max(1, zoom * factor);
    setView(nextZoom, center.map((fraction, axis) => fraction + from[axis] / zoom - to[axis] / nextZoom));
  }
  const zoomAtPointer = (event, factor) => panAndZoom(getPointerOffset(event), getPointerOffset(event), factor);
  const zoomIn = () => setView(zoom * ZOOM_STEP_FACTOR), zoomOut = () => setView(zoom / ZOOM_STEP_FACTOR);
  function zoomToSeam() {
    const [x, y] = view.seamPoint;
    setView(Math.max(2, (2 * devicePixelRatio) / getFitScale()), [x / width, y / height]);
  }
  const appendButton = (label, onclick) =>
    Object.assign(appendElement("button", "", toolbar, label), { type: "button", onclick });
  if (view.seamPoint) appendButton("Seam", zoomToSeam);
  appendButton("Fit", () => setView(1));
  appendButton("−", zoomOut);
  appendButton("+", zoomIn);
  toolbar.append(zoomOutput);
  grid.style.setProperty("--aspect-ratio", width / height);

  for (const viewport of viewports) {
    viewport.tabIndex = 0;
    viewport.onpointerdown = (event) => {
      pointers.set(event.pointerId, getPointerOffset(event));
      viewport.setPointerCapture(event.pointerId);
      hasDragged = pointers.size > 1;
    };
    viewport.onpointermove = (event) => {
      const from = pointers.get(event.pointerId), to = getPointerOffset(event);
      if (!from || (!hasDragged && Math.hypot(to[0] - from[0], to[1] - from[1]) < 0.01)) return;
      const anchor = [...pointers].find(([id]) => id !== event.pointerId)?.[1]; // a pinch's other pointer
      const getAnchorDistance = ([x, y]) => Math.hypot(x - anchor[0], y - anchor[1]) || 1;
      if (anchor) panAndZoom(anchor, anchor, getAnchorDistance(to) / getAnchorDistance(from));
      else panAndZoom(from, to, 1);
      pointers.set(event.pointerId, to);
      hasDragged = true;
    };
    viewport.onpointerup = viewport.onpointercancel = (event) => pointers.delete(event.pointerId);
    viewport.onclick = (event) => hasDragged || zoomAtPointer(event, 2);
    viewport.onwheel = (event) => {
      if (zoom === 1 && !event.ctrlKey) return; // let the page scroll
      event.preventDefault();
      zoomAtPointer(event, Math.exp(-event.deltaY / 300));
    };
    viewport.onkeydown = (event) => {
      const panStep = PAN_STEPS[event.key];
      const action = panStep ? () => panAndZoom(panStep, [0, 0], 1) : { "+": zoomIn, "-": zoomOut }[event.key];
      if (action) { event.preventDefault(); action(); }
    };
  }
  if (view.startsOnSeam) zoomToSeam();
  else setView(1);
  new ResizeObserver(() => setView(zoom)).observe(viewports[0]);
}
