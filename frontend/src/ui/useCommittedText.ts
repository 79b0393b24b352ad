import { type ChangeEvent, type KeyboardEvent, useState } from "react";
import { useReportInvalid } from "./formValidity";

/** Either the parsed value of a field's text, or the message to show at the field. */
export type ParseResult<Value> = { value: Value } | { error: string };

/**
 * Drive a text input that calls `onCommit` on blur or Enter, never with partial input.
 * Text that `parse` rejects stays in the field with its error. Escape restores `text`.
 */
export function useCommittedText<Value>(
  text: string,
  parse: (text: string) => ParseResult<Value>,
  onCommit: (value: Value) => void,
) {
  const [edit, setEdit] = useState<{ text: string; error?: string }>();
  useReportInvalid(edit?.error !== undefined);
  // A change from outside, such as a slider or "Discard changes", replaces the rejected text.
  const [previousText, setPreviousText] = useState(text);
  if (text !== previousText) {
    setPreviousText(text);
    if (edit?.error) setEdit(undefined);
  }

  /** Return whether the text was valid. */
  function commit(): boolean {
    if (!edit) return true;
    const result = parse(edit.text.trim());
    if ("error" in result) {
      setEdit({ ...edit, error: result.error });
      return false;
    }
    setEdit(undefined);
    if (edit.text !== text) onCommit(result.value);
    return true;
  }

  const inputProps = {
    value: edit?.text ?? text,
    autoComplete: "off",
    onBlur: commit,
    onChange({ target: { value } }: ChangeEvent<HTMLInputElement>) {
      const isStillInvalid = edit?.error && "error" in parse(value.trim());
      setEdit({ text: value, error: isStillInvalid ? edit.error : undefined });
    },
    onKeyDown(event: KeyboardEvent) {
      if (event.key === "Enter" && !commit()) event.preventDefault();
      if (event.key === "Escape") setEdit(undefined);
    },
  };
  return { inputProps, error: edit?.error };
}
