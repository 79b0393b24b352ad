import { Select } from "@mantine/core";
import { NumberField } from "../ui/NumberField";
import { GOAL_KINDS, type Goal } from "./goals";

type GoalKind = Goal["kind"];

interface KindProps {
  value: GoalKind;
  onChange: (kind: GoalKind) => void;
  isDisabled?: (kind: GoalKind) => boolean;
  error?: string;
}

export function GoalKindField({ value, onChange, isDisabled, error }: KindProps) {
  return (
    <Select
      label="Kind of goal"
      value={value}
      error={error}
      data={(Object.keys(GOAL_KINDS) as GoalKind[]).map((kind) => ({
        value: kind,
        label: GOAL_KINDS[kind].label,
        disabled: isDisabled?.(kind),
      }))}
      onChange={(kind) => onChange(kind as GoalKind)}
    />
  );
}

interface ValueProps {
  kind: GoalKind;
  value: number | undefined;
  onChange: (value: number) => void;
  error: string | undefined;
}

export function GoalValueField({ kind, ...props }: ValueProps) {
  const { unit, scale } = GOAL_KINDS[kind];
  const constraints = kind === "sparsity" ? { max: 100 } : { positive: true };
  return (
    <NumberField key={kind} label="Goal" unit={unit} scale={scale} {...constraints} {...props} />
  );
}
