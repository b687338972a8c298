// The legend, which also switches each layer on and off.
import { fill, h } from "../dom.js";
import { capital } from "../words.js";
import { REGIONS } from "./marks.js";

const STORED = "fimbria.look";
const look = { opacity: 0.5, palette: "green_to_red", open: true, ...JSON.parse(localStorage.getItem(STORED)) };
/** The reader's choices hold from slide to slide, but a new slide never starts with its gaps hidden. */
const chosen = new Map();

export class Layers {
  element = h("details.legend", { open: look.open, ontoggle: () => this.#change({ open: this.element.open }) });
  #viewer;
  #marks;
  #result;
  #hiddenMarks = new Set();
  #isBare = false;
  #title = h("summary");
  #ramps = [];

  constructor(viewer, marks, result) {
    [this.#viewer, this.#marks, this.#result] = [viewer, marks, result];
    const layers = result?.layers ?? [];
    const rows = [
      layers.toReversed().map((layer) => this.#layerRow(layer)),
      marks.hasObjects && this.#markRow("outlines", "Flagged objects", h("i.swatch.outline")),
      [...marks.regions.keys()].map((kind) => {
        const { meaning, color, slant } = REGIONS[kind];
        const background = `repeating-linear-gradient(${-45 * slant}deg, ${color} 0 1.5px, #fff 1.5px 4px)`;
        return this.#markRow(kind, meaning, h("i.swatch", { style: { background } }));
      }),
    ];
    this.element.hidden = !rows.flat().some(Boolean);
    fill(this.element, this.#title, rows, layers.length > 0 && this.#controls(layers));
    this.#apply();
  }

  toggleAll() {
    this.#isBare = !this.#isBare;
    this.#apply();
  }

  #isOn(layer) {
    return chosen.get(layer.name) ?? layer.shown;
  }

  #row(checked, onChange, ...content) {
    const onchange = ({ target }) => (onChange(target.checked), (this.#isBare = false), this.#apply());
    return h("label", h("input", { type: "checkbox", checked, onchange }), content);
  }

  #markRow(name, meaning, swatch) {
    return this.#row(true, (isOn) => this.#hiddenMarks[isOn ? "delete" : "add"](name), swatch, meaning);
  }

  #layerRow(layer) {
    const { name, kind, finding, meaning, color, threshold } = layer;
    const row = (...content) =>
      Object.assign(this.#row(this.#isOn(layer), (isOn) => chosen.set(name, isOn), content), { title: meaning });
    if (kind === "mask") {
      const from = threshold != null && h("span.quiet", `from ${threshold}`);
      return row(h("i.swatch", { style: { background: color } }), h("span.cut", capital(finding)), from);
    }
    const ramp = h("div.ramp", h("i", { style: { left: `${100 * threshold}%` } }));
    this.#ramps.push(ramp);
    return [
      row(h("span.cut", `Probability of ${finding}`)),
      h("div.gradient", ramp, h("span", "0"), h("span", `threshold ${threshold}`), h("span", "1")),
    ];
  }

  #controls(layers) {
    const oninput = ({ target }) => this.#change({ opacity: Number(target.value) });
    const choosePalette = (isOn) => this.#change({ palette: isOn ? "blue_to_yellow" : "green_to_red" });
    return h("div.controls",
      h("label", "Opacity", h("input", { type: "range", min: 0.1, max: 1, step: 0.05, value: look.opacity, oninput })),
      layers.some((it) => it.kind === "probability") &&
        this.#row(look.palette === "blue_to_yellow", choosePalette, "Colour-blind safe"));
  }

  #change(changes) {
    localStorage.setItem(STORED, JSON.stringify(Object.assign(look, changes)));
    this.#apply();
  }

  #apply() {
    const result = this.#result;
    for (const layer of result?.layers ?? []) {
      const palette = layer.kind === "probability" ? look.palette : "green_to_red";
      this.#viewer.showLayer(result.id, layer.name, palette, this.#isOn(layer) && !this.#isBare ? look.opacity : 0);
    }
    for (const ramp of this.#ramps) ramp.style.background = `linear-gradient(90deg, ${result.palettes[look.palette]})`;
    this.#marks.set({ hidden: this.#isBare ? new Set(["outlines", ...this.#marks.regions.keys()]) : this.#hiddenMarks });
    this.element.classList.toggle("bare", this.#isBare);
    fill(this.#title, this.#isBare ? "Layers are hidden" : "Layers", h("kbd", { title: "Hides or shows them all" }, "H"));
  }
}
