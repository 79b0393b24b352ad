import type { ParseResult } from "./useCommittedText";

/** Parse 0.5, 0,5, 1e-4, 80% or 2x. Returns undefined if invalid or ambiguous, as "1,000" is. */
export function parseNumber(text: string): number | undefined {
  if (/^[1-9]\d{0,2},\d{3}$/.test(text)) return undefined;
  const normalized = text.replace(",", ".").replace(/\s*[%x×]$/i, "");
  const number = /^[\d.]/.test(normalized) ? Number(normalized) : Number.NaN;
  return Number.isFinite(number) ? number : undefined;
}

/** Parse a list such as "1,3,224", "[0.485, 0.456]", "1 3" or "1 × 3 × 224". */
export function parseNumbers(text: string): number[] | undefined {
  const numbers = text
    .split(/[\s,;x×*()[\]]+/i)
    .filter(Boolean)
    .map(Number);
  return numbers.every(Number.isFinite) ? numbers : undefined;
}

/** Constraints on the number as displayed. Negative numbers are always rejected. */
export interface NumberConstraints {
  /** Accept only positive integers. */
  integer?: boolean;
  positive?: boolean;
  max?: number;
}

export function validateNumber(
  text: string,
  { integer, positive, max }: NumberConstraints,
): ParseResult<number> {
  const value = parseNumber(text);
  if (integer && !(Number.isInteger(value) && value)) return { error: "Enter a positive integer." };
  if (value === undefined) return { error: "Enter a number, such as 0.5 or 1e-4." };
  if (positive && value === 0) return { error: "Enter a number above 0." };
  if (max !== undefined && value > max) return { error: `Enter a number from 0 to ${max}.` };
  return { value };
}

export function validateNumbers(text: string, integer = false): ParseResult<number[]> {
  const value = parseNumbers(text);
  if (value && (!integer || value.every((number) => Number.isInteger(number) && number > 0))) {
    return { value };
  }
  return { error: `Enter ${integer ? "positive integers" : "numbers"} separated by commas.` };
}
