// The part of a drawing that shows, and the mouse, wheel and fingers that move it.
class Viewport {
  static MAX_SCALE = 2.5;
  static MARGIN = 24;

  // `x` and `y` are the point of the drawing at the middle of the canvas.
  x = 0;
  y = 0;
  scale = 1;
  extent = {width: 1, height: 1};
  #pointers = new Map();
  #travelled = 0;

  constructor(canvas, minimap, onChange, onTap) {
    Object.assign(this, {canvas, minimap, onChange, onTap});
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    canvas.addEventListener("pointerup", (event) => this.#release(event));
    canvas.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
    canvas.addEventListener("wheel", (event) => this.#wheel(event), {passive: false});
    minimap.addEventListener("pointerdown", (event) => {
      minimap.setPointerCapture(event.pointerId);
      this.#jump(event);
    });
    minimap.addEventListener("pointermove", (event) => event.buttons && this.#jump(event));
    new ResizeObserver(onChange).observe(canvas.parentElement);
  }

  get fittingScale() {
    const {width, height} = this.canvas.getBoundingClientRect();
    const margins = 2 * Viewport.MARGIN;
    return Math.min(1, (width - margins) / this.extent.width, (height - margins) / this.extent.height);
  }

  get shown() {
    const {width, height} = this.canvas.getBoundingClientRect();
    const [across, down] = [width / this.scale, height / this.scale];
    return {left: this.x - across / 2, top: this.y - down / 2, width: across, height: down};
  }

  moveTo(x, y, scale = this.scale) {
    this.scale = this.#allowed(scale);
    // The drawing never leaves the canvas.
    const {width, height} = this.shown;
    this.x = clamp(x, -width / 4, this.extent.width + width / 4);
    this.y = clamp(y, -height / 4, this.extent.height + height / 4);
    this.onChange();
  }

  pan(right, down) {
    this.moveTo(this.x + right / this.scale, this.y + down / this.scale);
  }

  zoom(factor, fixed = {x: this.x, y: this.y}) {
    const scale = this.#allowed(this.scale * factor);
    const kept = this.scale / scale;
    this.moveTo(fixed.x + (this.x - fixed.x) * kept, fixed.y + (this.y - fixed.y) * kept, scale);
  }

  fit() {
    this.moveTo(this.extent.width / 2, this.extent.height / 2, this.fittingScale);
  }

  #allowed(scale) {
    return clamp(scale, Math.min(this.fittingScale, 0.25), Viewport.MAX_SCALE);
  }

  #pointAt({clientX, clientY}) {
    const {left, top} = this.canvas.getBoundingClientRect();
    const shown = this.shown;
    return {x: shown.left + (clientX - left) / this.scale, y: shown.top + (clientY - top) / this.scale};
  }

  #press(event) {
    if (event.button !== 0) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    this.#travelled = this.#pointers.size > 1 ? Infinity : 0;
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    this.#pointers.set(event.pointerId, event);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    this.#travelled += distance(event, before);
    if (other) this.zoom(distance(event, other) / (distance(before, other) || 1), this.#pointAt(other));
    else this.pan(before.clientX - event.clientX, before.clientY - event.clientY);
  }

  #release(event) {
    if (this.#pointers.delete(event.pointerId) && this.#travelled < 6) this.onTap(this.#pointAt(event));
  }

  // A pinch on a touchpad comes as a wheel event with Ctrl.
  #wheel(event) {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 100), this.#pointAt(event));
    else this.pan(event.deltaX, event.deltaY);
  }

  #jump({clientX, clientY}) {
    const {x, y} = new DOMPoint(clientX, clientY).matrixTransform(this.minimap.getScreenCTM().inverse());
    this.moveTo(x, y);
  }
}
