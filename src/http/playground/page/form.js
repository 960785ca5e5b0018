// A set of controls on the page, read as a request's fields.

import { create } from "./dom.js";
import { Refusal } from "./server.js";
import { parse } from "./values.js";
import { briefly, concerns } from "./wording.js";

/** @import {Control, Group} from "./controls.js" */
/** @import {Json, Mode} from "./server.js" */
/** @typedef {Record<string, string | boolean>} Entries What is typed in each field. */

const EDITORS = ["prose", "code", "lines", "json"];
let inputs = 0;

/** One control, with its label and a place for its error. */
class Row {
  /** @param {Control} control */
  constructor(control) {
    this.control = control;
    this.input = inputFor(control);
    this.input.id = `input-${inputs++}`;
    this.error = create("p", { className: "error", id: `${this.input.id}-error`, role: "alert" });
    this.input.setAttribute("aria-describedby", `${this.error.id} hint`);
    this.slider = control.slider && sliderFor(control.slider, this.input);
    const label = create("label", { htmlFor: this.input.id }, control.label);
    this.element = create("div", { className: "row" }, label, this.slider ?? "", this.input, this.error);
    Object.assign(this.element.dataset, { field: control.field, kind: control.kind });
    this.element.addEventListener("input", () => this.changed());
    if (control.kind === "json") this.input.addEventListener("change", () => this.check());
    this.entry = this.initial;
  }

  get initial() {
    return this.control.initial ?? "";
  }

  get entry() {
    return this.input instanceof HTMLInputElement && this.control.kind === "flag"
      ? this.input.checked
      : this.input.value;
  }

  set entry(entry) {
    Object.assign(this.input, typeof entry === "boolean" ? { checked: entry } : { value: entry });
    this.changed();
  }

  changed() {
    this.complain("");
    this.element.classList.toggle("changed", this.entry !== this.initial);
    if (this.slider) this.slider.value = String(this.entry || this.control.slider?.[2]);
  }

  /** Undefined leaves the field to the server. */
  value() {
    const { entry, control } = this;
    if (typeof entry === "boolean") return entry === control.initial ? undefined : entry;
    try {
      if (entry === "" && control.constraints?.length === 1) throw new Error("fill this in, or choose None");
      return entry === "" ? undefined : parse(control, entry);
    } catch (error) {
      throw new Refusal(/** @type {Error} */ (error).message, control.field);
    }
  }

  check() {
    try {
      this.value();
    } catch (error) {
      this.complain(briefly(/** @type {Refusal} */ (error)));
    }
  }

  /** @param {string} message */
  complain(message) {
    this.error.textContent = message;
    this.input.ariaInvalid = message ? "true" : null;
  }
}

/** @param {Control} control */
function inputFor({ kind, hint: placeholder = "", options = {} }) {
  if (kind === "flag") return create("input", { type: "checkbox" });
  if (kind === "select") {
    return create("select", {}, ...Object.entries(options).map(([value, label]) => new Option(label, value)));
  }
  const typing = { placeholder, spellcheck: kind === "prose", autocapitalize: "off" };
  if (EDITORS.includes(kind)) return create("textarea", { ...typing, rows: kind === "json" ? 4 : 2 });
  return create("input", { ...typing, type: "text", autocomplete: "off" });
}

/**
 * A shortcut for pointers. Keyboards and screen readers use the input beside it.
 * @param {number[]} range
 * @param {{value: string}} input
 */
function sliderFor(range, input) {
  const [min, max] = range.map(String);
  const slider = create("input", { type: "range", min, max, step: "0.05", tabIndex: -1, ariaHidden: "true" });
  slider.addEventListener("input", () => {
    input.value = slider.value;
  });
  return slider;
}

export class Form {
  /** @type {Mode} */
  mode = "chat";

  /**
   * @param {HTMLElement} element
   * @param {Group[]} groups
   */
  constructor(element, groups) {
    this.element = element;
    /** @type {Row[]} */
    this.rows = [];
    for (const { title, isOpen, controls } of groups) {
      const rows = controls.map((control) => new Row(control));
      const group = title ? create("details", { open: isOpen }, create("summary", {}, title)) : create("div");
      group.append(...rows.map((row) => row.element));
      element.append(group);
      this.rows.push(...rows);
    }
    element.addEventListener("input", () => this.show(this.mode));
    this.show(this.mode);
  }

  /** Those that are not as they began. @returns {Entries} */
  get entries() {
    const changed = this.rows.filter((row) => row.entry !== row.initial);
    return Object.fromEntries(changed.map((row) => [row.control.field, row.entry]));
  }

  /** Fields that are left out go back to how they began. */
  set entries(entries) {
    for (const row of this.rows) {
      const entry = entries[row.control.field];
      row.entry = typeof entry === typeof row.initial ? entry : row.initial;
      if (row.entry !== row.initial) row.element.closest("details")?.setAttribute("open", "");
    }
    this.show(this.mode);
  }

  /**
   * Hides what does not apply, which is then not sent either.
   * @param {Mode} mode
   */
  show(mode) {
    this.mode = mode;
    const constraint = String(this.entries.constraint);
    for (const { control, element } of this.rows) {
      element.hidden = (control.mode ?? mode) !== mode || control.constraints?.includes(constraint) === false;
    }
  }

  /** @returns {Json} */
  read() {
    /** @type {Json} */
    const fields = {};
    for (const row of this.rows.filter((row) => !row.element.hidden)) {
      row.complain("");
      const [value, [name, inner]] = [row.value(), row.control.field.split(".")];
      if (value !== undefined) fields[name] = inner ? { ...fields[name], [inner]: value } : value;
    }
    const { constraint, ...request } = fields;
    if (constraint === "json_object") {
      request.structured_outputs = { json_object: true, ...request.structured_outputs };
    }
    return request;
  }

  /**
   * Shows a refusal beside the control that it is about, and returns that control's input if this form has it.
   * @param {Refusal} refusal
   */
  blame(refusal) {
    const shown = this.rows.filter((row) => !row.element.hidden);
    const row = shown.find(({ control }) => concerns(refusal, control.field));
    row?.complain(briefly(refusal));
    row?.element.closest("details")?.setAttribute("open", "");
    return row?.input;
  }
}
