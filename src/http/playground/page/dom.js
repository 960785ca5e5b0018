// Builds and finds elements. Strings only ever become text nodes, so nothing that a model writes is markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function create(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/**
 * @param {string} label
 * @param {() => void} action
 * @param {Partial<HTMLButtonElement>} properties
 */
export function button(label, action, properties = {}) {
  return create("button", { type: "button", onclick: action, ...properties }, label);
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byId(id, kind) {
  const element = document.getElementById(id);
  if (element instanceof kind) return element;
  throw new Error(`the page has no #${id}`);
}

/** A group of radio buttons, as one value. */
export class Segments {
  /** @param {string} id */
  constructor(id) {
    this.element = byId(id, HTMLFieldSetElement);
    this.radios = [...this.element.querySelectorAll("input")];
  }

  get value() {
    return this.radios.find((radio) => radio.checked)?.value ?? "";
  }

  set value(value) {
    for (const radio of this.radios) radio.checked = radio.value === value;
  }
}
