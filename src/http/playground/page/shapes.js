// Checks that saved data has the shape that the page expects.

/**
 * The name of a type, a list of one shape, an object of shapes, or a test.
 * @typedef {string | Shape[] | {[key: string]: Shape} | ((value: any) => boolean)} Shape
 */

/** @type {(value: any, shape: Shape) => boolean} */
export function fits(value, shape) {
  if (typeof shape === "function") return shape(value);
  if (typeof shape === "string") return value !== null && typeof value === shape;
  if (Array.isArray(shape)) return Array.isArray(value) && value.every((item) => fits(item, shape[0]));
  return fits(value, "object") && Object.entries(shape).every(([key, inner]) => fits(value[key], inner));
}

/** @type {(shape: Shape) => Shape} */
export const orNull = (shape) => (value) => value === null || fits(value, shape);
