// The cursor, the tooltip and the selection of the charts, which the server draws.
const MIN_DRAG_PIXELS = 6;
const MAX_SNAP_SHARE = 0.03; // of the width: a point further from the cursor is not described
const KEY_STEPS = { ArrowLeft: -0.01, ArrowRight: 0.01, PageUp: -0.1, PageDown: 0.1, Home: -1, End: 1 };

const clamp = (share) => Math.min(Math.max(share, 0), 1);
const formatTime = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19);
const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: Math.abs(value) < 1e4 ? 5 : 7 });

/** Return the index of the item of `values` that is nearest to `target`, or -1 if there is none. */
function findNearest(values, target) {
  return values.reduce((best, value, i) => (best < 0 || Math.abs(value - target) < Math.abs(values[best] - target) ? i : best), -1);
}

/** Return the lines of the tooltip for the point of `chart` that is nearest to `time` and `level`. */
function describePoint(chart, time, level, maxSeconds) {
  const points = chart.lines
    .map((line) => ({ line, index: findNearest(line.times, time) }))
    .filter(({ line, index }) => Math.abs(line.times[index] - time) <= maxSeconds);
  const { line, index } = points[findNearest(points.map((p) => p.line.values[p.index]), level)] ?? {};
  const heading = formatTime(line?.times[index] ?? time).replace("T", " ");
  if (!line) return [heading, "no value"];
  const [value, expected, distance] = [line.values[index], line.expected[index], line.distance[index]];
  const rows = [heading, `${"is_peer" in line ? line.key : chart.feature}: ${formatNumber(value)}`];
  if (expected !== null && distance !== null) rows.push(`expected ${formatNumber(expected)} ± ${formatNumber(+distance.toPrecision(3))}`);
  return rows;
}

/** Positions are shares of a chart's width and height. The state survives a refresh of `container`. */
export class ChartCursor {
  #container;
  #tooltip = document.getElementById("tooltip");
  #position = null; // { index, x, y }, where index is that of the chart
  #anchor = null; // the x at which a selection began
  #data = null; // the promise of the charts' values, which are fetched at the first tooltip

  /** `handleSelection` gets the start and the end of a selection, in ISO 8601. */
  constructor(container, fetchJson, handleSelection) {
    this.#container = container;
    Object.assign(this, { fetchJson, handleSelection });
    container.addEventListener("pointerdown", (event) => this.#handlePress(event));
    container.addEventListener("pointermove", (event) => this.#handleMove(event));
    container.addEventListener("pointerup", () => this.#finishSelection());
    container.addEventListener("pointercancel", () => this.#hideCursor());
    container.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#hideCursor());
    container.addEventListener("keydown", (event) => this.#handleKey(event));
    container.addEventListener("focusout", (event) => event.relatedTarget && this.#anchor === null && this.#hideCursor());
  }

  get isSelecting() {
    return this.#anchor !== null;
  }

  get #plots() {
    return [...this.#container.querySelectorAll(".plot")];
  }

  /** Call it when the charts have been replaced. */
  reloadValues() {
    this.#data = null;
    this.#showCursor();
  }

  #getTime(x) {
    const { start, end } = this.#container.firstElementChild.dataset;
    return +start + x * (end - start);
  }

  #handlePress(event) {
    if (event.button || !event.target.closest(".plot")) return;
    this.#anchor = null;
    this.#handleMove(event);
    this.#anchor = this.#position.x;
    this.#container.setPointerCapture(event.pointerId);
  }

  #handleMove(event) {
    const index = this.isSelecting ? this.#position.index : this.#plots.indexOf(event.target.closest(".plot"));
    if (index < 0) return this.#hideCursor();
    const box = this.#plots[index].getBoundingClientRect();
    this.#position = { index, x: clamp((event.clientX - box.left) / box.width), y: clamp((box.bottom - event.clientY) / box.height) };
    this.#showCursor();
  }

  #handleKey(event) {
    if (event.key === "Enter") return this.#finishSelection();
    if (event.key === "Escape" || event.key === "Tab") return this.#hideCursor();
    if (!(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const x = this.#position?.x ?? 1;
    this.#anchor = event.shiftKey ? (this.#anchor ?? x) : null;
    this.#position = { index: this.#plots.indexOf(event.target), x: clamp(x + KEY_STEPS[event.key]), y: 1 };
    this.#showCursor();
  }

  #finishSelection() {
    if (!this.isSelecting) return;
    const [from, to] = [this.#anchor, this.#position.x].sort((a, b) => a - b);
    const pixels = (to - from) * this.#plots[this.#position.index].clientWidth;
    this.#anchor = null;
    if (pixels < MIN_DRAG_PIXELS) return this.#showCursor();
    this.#hideCursor();
    this.handleSelection(formatTime(this.#getTime(from)), formatTime(Math.ceil(this.#getTime(to))));
  }

  #hideCursor() {
    this.#position = this.#anchor = null;
    this.#showCursor();
  }

  async #showCursor() {
    const position = this.#position;
    const plot = this.#plots[position?.index];
    this.#container.classList.toggle("has-cursor", Boolean(plot));
    if (!plot) return void (this.#tooltip.hidden = true);
    const ends = [this.#anchor ?? position.x, position.x];
    this.#container.style.setProperty("--from", Math.min(...ends));
    this.#container.style.setProperty("--to", Math.max(...ends));
    this.#data ??= this.fetchJson(this.#container.firstElementChild.dataset.url).catch(() => null);
    const chart = (await this.#data)?.charts[position.index];
    if (chart && position === this.#position && plot.isConnected) this.#showTooltip(plot, chart, position);
  }

  #showTooltip(plot, chart, { x, y }) {
    const level = +plot.dataset.low + y * (plot.dataset.high - plot.dataset.low);
    const maxSeconds = this.#getTime(MAX_SNAP_SHARE) - this.#getTime(0);
    const [tooltip, box] = [this.#tooltip, plot.getBoundingClientRect()];
    tooltip.textContent = describePoint(chart, this.#getTime(x), level, maxSeconds).join("\n");
    tooltip.hidden = false;
    const left = box.left + x * box.width + (x < 0.5 ? 12 : -12 - tooltip.offsetWidth);
    const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth;
    tooltip.style.translate = `${scrollX + Math.max(Math.min(left, maxLeft), 0)}px ${scrollY + box.top - 10}px`;
  }
}
