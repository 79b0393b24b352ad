import { Button, Group, Select, Text } from "@mantine/core";
import { useDisclosure } from "@mantine/hooks";
import { Zap } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { GoalKindField, GoalValueField } from "../plan/GoalFields";
import type { Goal } from "../plan/goals";
import { useDefaultGoal } from "../plan/useDefaultGoal";
import { PatternField, PrecisionField } from "../profiles/methodFields";
import { useItems, useProject } from "../project/context";
import { CoresField, ShapeFields, WorkerField } from "../project/fields";
import { useScreenUrl } from "../project/ScreenLink";
import { toSelectOptions } from "../project/selectOptions";
import { ActionButton } from "../ui/ActionButton";
import { Columns } from "../ui/Columns";
import { NumberField } from "../ui/NumberField";
import { Panel } from "../ui/Panel";
import { ServerForm } from "../ui/ServerForm";
import { RuntimeField } from "./RuntimeField";

type Request = Api["OptimizationRequest"];

interface Props {
  dataset: Api["Dataset"];
  summary: Api["DatasetSummary"] | undefined;
}

export function OptimizeForm({ dataset, summary }: Props) {
  const { project, summary: modelSummary } = useProject();
  const otherDatasets = useItems("dataset").ready.filter(({ id }) => id !== dataset.id);
  const [request, setRequest] = useState<Request>({ runtime: "billhook" });
  const update = (changes: Request) => setRequest({ ...request, ...changes });
  const [showsOptions, { toggle }] = useDisclosure();

  const defaults = useDefaultGoal(summary && { dataset_id: dataset.id }).data;
  const defaultGoal = defaults?.goal as Goal | null | undefined;
  const [editedGoal, setGoal] = useState<{ kind: Goal["kind"]; value?: number }>();
  const goal = editedGoal ?? defaultGoal ?? { kind: "max_drop" as const, value: undefined };

  const [, navigate] = useLocation();
  const getScreenUrl = useScreenUrl();
  function submit() {
    if (editedGoal && editedGoal.value === undefined)
      throw new Error("Enter a value for the goal.");
    const body = { ...request, goal: editedGoal, dataset_id: dataset.id };
    return unwrapResponse(
      client.POST("/api/projects/{project_id}/optimizations", {
        ...getProjectParams(project.id),
        body,
      }),
    );
  }
  const isDatasetUsable = summary?.problem === null;
  return (
    <Panel title="Where will the model run?">
      <ServerForm
        submit={async () => submit()}
        onDone={({ id }) => navigate(getScreenUrl("results", { model: id }))}
        renderActions={(isPending) => (
          <Group gap="sm" mt={4}>
            <ActionButton
              type="submit"
              size="md"
              leftSection={<Zap size={18} />}
              loading={isPending}
              disabled={!isDatasetUsable}
            >
              Optimize
            </ActionButton>
            <Button variant="subtle" color="gray" aria-expanded={showsOptions} onClick={toggle}>
              {showsOptions ? "Fewer options" : "More options"}
            </Button>
            <Text size="xs" c="dimmed" flex={1}>
              {isDatasetUsable
                ? "Billhook selects the methods, and measures the result against the original and plain int8."
                : "Available once the samples have passed validation."}
            </Text>
          </Group>
        )}
      >
        {(getFieldError) => {
          const shapeError = getFieldError("shapes");
          const patternError = getFieldError("pattern");
          return (
            <>
              <RuntimeField
                value={request.runtime ?? "billhook"}
                error={getFieldError("runtime")}
                onChange={(runtime) => update({ runtime })}
              />
              <Columns minWidth={170}>
                <GoalKindField
                  value={goal.kind}
                  onChange={(kind) => setGoal(kind === defaultGoal?.kind ? undefined : { kind })}
                />
                <GoalValueField
                  kind={goal.kind}
                  value={goal.value}
                  error={
                    getFieldError("goal") ??
                    (goal.value === undefined && !editedGoal ? defaults?.reason : undefined) ??
                    undefined
                  }
                  onChange={(value) => setGoal({ kind: goal.kind, value })}
                />
                <CoresField
                  value={request.cores}
                  error={getFieldError("cores")}
                  onChange={(cores) => update({ cores })}
                />
                <NumberField
                  label="Time budget"
                  placeholder="No limit"
                  unit="minutes"
                  positive
                  value={request.time_budget_minutes}
                  error={getFieldError("time_budget_minutes")}
                  onChange={(time_budget_minutes) => update({ time_budget_minutes })}
                  onClear={() => update({ time_budget_minutes: null })}
                />
              </Columns>
              {(showsOptions || shapeError || patternError) && (
                <>
                  <Columns minWidth={220}>
                    <PatternField
                      placeholder="Selected by Billhook"
                      value={request.pattern}
                      error={patternError}
                      onChange={(pattern) => update({ pattern })}
                    />
                    <PrecisionField
                      placeholder="Selected by Billhook"
                      value={request.int8}
                      error={getFieldError("int8")}
                      onChange={(int8) => update({ int8 })}
                    />
                    {otherDatasets.length > 0 && (
                      <Select
                        label="Test dataset"
                        allowDeselect
                        placeholder="Held-out split"
                        data={toSelectOptions(otherDatasets)}
                        value={request.eval_dataset_id ?? null}
                        error={getFieldError("eval_dataset_id")}
                        onChange={(eval_dataset_id) => update({ eval_dataset_id })}
                      />
                    )}
                    <WorkerField
                      value={request.worker ?? null}
                      onChange={(worker) => update({ worker })}
                    />
                  </Columns>
                  <Columns minWidth={220}>
                    <ShapeFields
                      inputs={modelSummary.inputs}
                      placeholder="From the Model screen or the samples"
                      value={request.shapes}
                      error={shapeError}
                      onChange={(shapes) => update({ shapes })}
                    />
                  </Columns>
                </>
              )}
            </>
          );
        }}
      </ServerForm>
    </Panel>
  );
}
