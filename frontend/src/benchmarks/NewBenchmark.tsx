import { Checkbox, Group, Select, Stack } from "@mantine/core";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useEngineOptions } from "../api/system";
import type { ProjectState } from "../project/context";
import { ShapeFields, WorkerField } from "../project/fields";
import { toSelectOptions } from "../project/selectOptions";
import { FormDialog } from "../ui/FormDialog";
import { NumberField, NumberListField } from "../ui/NumberField";

type Task = Api["BenchmarkTask"];

interface Props {
  projectState: ProjectState;
  models: Api["Model"][];
  datasets: Api["Dataset"][];
  onDone: (benchmark: Api["BenchmarkItem"]) => void;
}

export function NewBenchmark({ projectState, models, datasets, onDone }: Props) {
  const { project, model: original, summary } = projectState;
  const newestModel = models.find(({ origin }) => origin !== "export") ?? original;
  const [task, setTask] = useState<Task>({
    model_ids: [...new Set([original.id, newestModel.id])],
    engines: ["billhook", "onnxruntime"],
    dataset_id: datasets[0]?.id,
  });
  const update = (changes: Task) => setTask({ ...task, ...changes });
  const modelOptions = toSelectOptions(models).reverse();
  const engineOptions = useEngineOptions();
  const reference = modelOptions.find(({ value }) => value === task.model_ids?.[0]);
  const submit = () =>
    unwrapResponse(
      client.POST("/api/projects/{project_id}/benchmarks", {
        ...getProjectParams(project.id),
        body: task,
      }),
    );
  return (
    <FormDialog
      action="Start"
      submit={submit}
      onDone={onDone}
      disabled={!task.model_ids?.length || !task.engines?.length}
    >
      {(getFieldError) => (
        <>
          <Group grow align="flex-start">
            <CheckboxList
              label="Models"
              description={reference && `The reference is the first: ${reference.label}.`}
              options={modelOptions}
              value={task.model_ids}
              error={getFieldError("model_ids")}
              onChange={(model_ids) => update({ model_ids })}
            />
            <CheckboxList
              label="Engines"
              options={engineOptions}
              value={task.engines}
              error={getFieldError("engines")}
              onChange={(engines) => update({ engines })}
            />
          </Group>
          <Group grow align="flex-start">
            <NumberListField
              label="Batch sizes"
              placeholder="1, or such as 1, 4, 16"
              integer
              value={task.batch_sizes ?? []}
              error={getFieldError("batch_sizes")}
              onChange={(batch_sizes) => update({ batch_sizes })}
            />
            <NumberListField
              label="Core counts"
              placeholder="All, or such as 1, 2"
              integer
              value={task.cores ?? []}
              error={getFieldError("cores")}
              onChange={(cores) => update({ cores })}
            />
            <NumberField
              label="Seconds per case"
              placeholder="The default"
              positive
              value={task.seconds}
              error={getFieldError("seconds")}
              onChange={(seconds) => update({ seconds })}
              onClear={() => update({ seconds: undefined })}
            />
          </Group>
          <Checkbox
            label="Run concurrent streams"
            description="Measures throughput with the cores divided among several streams, as in a server."
            checked={task.scenario === "async"}
            onChange={({ target }) => update({ scenario: target.checked ? "async" : "sync" })}
          />
          <ShapeFields
            inputs={summary.inputs}
            value={task.shapes}
            error={getFieldError("shapes")}
            onChange={(shapes) => update({ shapes })}
          />
          {datasets.length > 0 && (
            <Select
              label="Measure quality on"
              placeholder="No samples: time only"
              allowDeselect
              data={toSelectOptions(datasets)}
              value={task.dataset_id ?? null}
              error={getFieldError("dataset_id")}
              onChange={(dataset_id) => update({ dataset_id })}
            />
          )}
          <WorkerField value={task.worker ?? null} onChange={(worker) => update({ worker })} />
        </>
      )}
    </FormDialog>
  );
}

interface CheckboxListProps {
  label: string;
  description?: string;
  options: readonly { value: string; label: string }[];
  value: string[] | undefined;
  onChange: (values: string[]) => void;
  error: string | undefined;
}

/** Reports the checked values in the order of `options`, whatever the order of the clicks. */
function CheckboxList({ options, onChange, ...props }: CheckboxListProps) {
  const values = options.map(({ value }) => value);
  return (
    <Checkbox.Group
      {...props}
      inputWrapperOrder={["label", "input", "description", "error"]}
      onChange={(checked) => onChange(values.filter((value) => checked.includes(value)))}
    >
      <Stack gap={6} my={6}>
        {options.map((option) => (
          <Checkbox key={option.value} {...option} />
        ))}
      </Stack>
    </Checkbox.Group>
  );
}
