import { Group, Stack } from "@mantine/core";
import type { ReactNode } from "react";
import { Term } from "../glossary/Term";
import { NumberField } from "../ui/NumberField";
import { Panel } from "../ui/Panel";
import { GoalKindField, GoalValueField } from "./GoalFields";
import { GoalSlider } from "./GoalSlider";
import { convertGoalKind, GOAL_KINDS, type Goal, type Prediction } from "./goals";

interface Props {
  goal: Goal;
  onChange: (goal: Goal) => void;
  points: readonly Prediction[];
  predicted: Prediction;
  /** Why no plan meets the goal. */
  errorMessage: string | undefined;
  children: ReactNode;
}

export function GoalPanel({ goal, onChange, points, predicted, errorMessage, children }: Props) {
  const renderBoundField = (label: string, name: "min_sparsity" | "max_sparsity") => (
    <NumberField
      label={label}
      size="xs"
      unit="%"
      max={100}
      scale={100}
      value={goal[name]}
      onChange={(value) => onChange({ ...goal, [name]: value })}
    />
  );
  return (
    <Panel title={<Term name="Goal" />}>
      <Stack gap="sm">
        <GoalKindField
          value={goal.kind}
          isDisabled={(kind) => predicted[GOAL_KINDS[kind].metric] == null}
          onChange={(kind) => onChange(convertGoalKind(goal, kind, predicted))}
        />
        <GoalValueField
          kind={goal.kind}
          value={goal.value}
          error={errorMessage}
          onChange={(value) => onChange({ ...goal, value })}
        />
        <GoalSlider {...{ goal, onChange, points, predicted }} />
        <Group grow gap="xs" align="flex-start">
          {renderBoundField("Minimum sparsity", "min_sparsity")}
          {renderBoundField("Maximum sparsity", "max_sparsity")}
        </Group>
        {children}
      </Stack>
    </Panel>
  );
}
