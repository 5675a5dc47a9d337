// The text of a tensor input.

const LARGEST_EXAMPLE = 200000; // elements

/** Made-up values in the spec's shape, or nothing if there would be too many. */
export function example({ dtype, shape }) {
  const lengths = (shape ?? [1, 4]).map((length) => length < 0 ? 1 : length);
  if (lengths.reduce((a, b) => a * b, 1) > LARGEST_EXAMPLE) return "";
  let position = 0;
  const fill = (axis) => {
    if (axis < lengths.length) return Array.from({ length: lengths[axis] }, () => fill(axis + 1));
    return dtype.startsWith("float") ? (position++ * 7 + 3) % 10 / 10 : 1;
  };
  return JSON.stringify(fill(0)).replaceAll(",", ", ");
}

function withoutName(name, value) {
  if (value?.constructor !== Object || !Object.hasOwn(value, name)) return value;
  const other = Object.keys(value).find((key) => key !== name);
  if (other !== undefined) throw new Error(`this box takes only this input, and not "${other}"`);
  return value[name];
}

/** Takes JSON, which may be an object of just this input, or else rows of numbers, one to a line. */
export function read({ name, shape }, text) {
  try {
    if (/^\s*[[{]/.test(text) || shape?.length === 0) {
      return withoutName(name, JSON.parse(text));
    }
  } catch (error) {
    throw new Error(`${name}: ${error.message}`);
  }
  if (/(^|,)[ \t]*,|,[ \t]*$/m.test(text)) throw new Error(`${name}: a row has an empty cell`);
  const rows = text.trim().split(/\s*\n\s*/).map((line) => line.match(/[^\s,]+/g)?.map(Number));
  if (!rows.flat().every(Number.isFinite)) {
    throw new Error(`${name}: write numbers, with a line for each row, or a JSON array`);
  }
  return shape?.length === 1 ? rows.flat() : rows;
}
