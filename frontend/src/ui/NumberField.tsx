/** Mantine's NumberInput is not used: it drops the "e" of 1e-4, and commits on every keystroke. */

import { Text, TextInput, type TextInputProps } from "@mantine/core";
import { type NumberConstraints, validateNumber, validateNumbers } from "./numbers";
import { useCommittedText } from "./useCommittedText";

type InputProps = Omit<TextInputProps, "value" | "onChange" | "max">;

interface NumberFieldProps extends InputProps, NumberConstraints {
  value: number | null | undefined;
  onChange: (value: number) => void;
  /** Makes the field optional: called when it is committed empty. */
  onClear?: () => void;
  unit?: string;
  /** The displayed number is `value * scale`, so 100 shows a fraction as a percentage. */
  scale?: number;
}

export function NumberField(props: NumberFieldProps) {
  const { value, onChange, onClear, unit, scale = 1, integer, positive, max, ...rest } = props;
  const { inputProps, error } = useCommittedText<number | null>(
    value == null ? "" : `${Number((value * scale).toPrecision(10))}`,
    (text) =>
      text === "" && onClear ? { value: null } : validateNumber(text, { integer, positive, max }),
    (number) => (number === null ? onClear?.() : onChange(number / scale)),
  );
  return (
    <TextInput
      {...rest}
      {...inputProps}
      error={error ?? rest.error}
      rightSection={
        unit && (
          <Text size="xs" c="dimmed" w="100%" ta="right" pr="xs">
            {unit}
          </Text>
        )
      }
      rightSectionWidth={unit && 18 + 7 * unit.length}
      rightSectionPointerEvents="none"
    />
  );
}

interface NumberListFieldProps extends InputProps {
  value: readonly number[];
  onChange: (value: number[]) => void;
  /** Accept only positive integers. */
  integer?: boolean;
}

export function NumberListField({ value, onChange, integer, ...rest }: NumberListFieldProps) {
  const { inputProps, error } = useCommittedText(
    value.join(", "),
    (text) => validateNumbers(text, integer),
    onChange,
  );
  return <TextInput {...rest} {...inputProps} error={error ?? rest.error} />;
}
