import { Group, Select } from "@mantine/core";
import { useState } from "react";
import { useLocation } from "wouter";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { getEngineLabel } from "../api/system";
import { type ProjectState, useItems, useProject } from "../project/context";
import { CoresField, ItemField, ShapeFields, WorkerField } from "../project/fields";
import { useScreenUrl } from "../project/ScreenLink";
import { FormDialog, openDialog } from "../ui/FormDialog";
import { Notice } from "../ui/Notice";
import { PatternField, PrecisionField } from "./methodFields";

type Task = Api["ProfileTask"];

export function startProfile(projectId: string, body: Task) {
  return unwrapResponse(
    client.POST("/api/projects/{project_id}/profiles", { ...getProjectParams(projectId), body }),
  );
}

/** Return a function that opens the profile dialog and navigates to the created profile. */
export function useNewProfile() {
  const projectState = useProject();
  const datasets = useItems("dataset").ready;
  const [, navigate] = useLocation();
  const getScreenUrl = useScreenUrl();
  const onDone = ({ id }: Api["Profile"]) =>
    navigate(getScreenUrl("profiles", { profile: id, speed: null, plan: null }));
  return () =>
    openDialog(
      "New profile",
      <NewProfile projectState={projectState} datasets={datasets} onDone={onDone} />,
      "lg",
    );
}

interface Props {
  projectState: ProjectState;
  datasets: Api["Dataset"][];
  onDone: (profile: Api["Profile"]) => void;
}

function NewProfile({ projectState, datasets, onDone }: Props) {
  const [task, setTask] = useState<Task>({ kind: "both", dataset_id: datasets[0]?.id });
  const update = (changes: Task) => setTask({ ...task, ...changes });
  return (
    <FormDialog
      action="Start"
      submit={() => startProfile(projectState.project.id, task)}
      onDone={onDone}
    >
      {(getFieldError) => (
        <>
          {datasets.length === 0 && (
            <Notice kind="warning">
              Without samples, the loss is a rough estimate from the weights alone.
            </Notice>
          )}
          <Group grow align="flex-start">
            <PatternField
              placeholder="Default for the precision"
              value={task.pattern}
              error={getFieldError("pattern")}
              onChange={(pattern) => update({ pattern })}
            />
            <PrecisionField
              placeholder="Default for the pattern"
              value={task.int8}
              error={getFieldError("int8")}
              onChange={(int8) => update({ int8 })}
            />
          </Group>
          <Group grow align="flex-start">
            <Select
              label="Measure"
              data={[
                { value: "both", label: "Speed and loss" },
                { value: "speed", label: "Speed only" },
                { value: "loss", label: "Loss only" },
              ]}
              value={task.kind}
              onChange={(kind) => update({ kind: kind as Task["kind"] })}
            />
            <Select
              label="Engine"
              placeholder="Default for the pattern"
              allowDeselect
              data={["billhook", "onnxruntime"].map((value) => ({
                value,
                label: getEngineLabel(value),
              }))}
              value={task.runtime ?? null}
              error={getFieldError("runtime")}
              onChange={(runtime) => update({ runtime: runtime as Task["runtime"] })}
            />
            <CoresField
              value={task.cores}
              error={getFieldError("cores")}
              onChange={(cores) => update({ cores })}
            />
          </Group>
          <ShapeFields
            inputs={projectState.summary.inputs}
            placeholder="From the Model screen or the samples"
            value={task.shapes}
            error={getFieldError("shapes")}
            onChange={(shapes) => update({ shapes })}
          />
          <ItemField
            label="Samples"
            items={datasets}
            value={task.dataset_id ?? null}
            onChange={(dataset_id) => update({ dataset_id })}
          />
          <WorkerField value={task.worker ?? null} onChange={(worker) => update({ worker })} />
        </>
      )}
    </FormDialog>
  );
}
