/** Fields that restrict the compression methods. Null leaves the choice to the server. */

import { Select, Text } from "@mantine/core";
import { PATTERN_LABELS, type Pattern } from "./useProfiles";

const PATTERN_HELP: Record<Pattern, string> = {
  auto: "Combines unit removal, zeros and int8, layer by layer.",
  unstructured: "Any weight can be zero. Best quality; faster with Billhook's kernels.",
  block4: "Zeros in blocks of four adjacent weights, which int8 kernels skip best.",
  "2:4": "Two of every four weights are zero, for hardware that requires it.",
  structured: "Removes whole channels and heads. Faster in any runtime.",
};

interface Props<Value> {
  value: Value | null | undefined;
  onChange: (value: Value | null) => void;
  error: string | undefined;
  placeholder: string;
}

export function PatternField({ value, onChange, ...props }: Props<Pattern>) {
  return (
    <Select
      {...props}
      label="Pattern"
      allowDeselect
      maxDropdownHeight={360}
      data={Object.entries(PATTERN_LABELS).map(([value, label]) => ({ value, label }))}
      renderOption={({ option }) => (
        <div>
          {option.label}
          <Text size="xs" c="dimmed">
            {PATTERN_HELP[option.value as Pattern]}
          </Text>
        </div>
      )}
      value={value ?? null}
      onChange={(pattern) => onChange(pattern as Pattern | null)}
    />
  );
}

export function PrecisionField({ value, onChange, ...props }: Props<boolean>) {
  return (
    <Select
      {...props}
      label="Precision"
      allowDeselect
      data={[
        { value: "true", label: "Float and int8" },
        { value: "false", label: "Float only" },
      ]}
      value={value == null ? null : `${value}`}
      onChange={(int8) => onChange(int8 === null ? null : int8 === "true")}
    />
  );
}
