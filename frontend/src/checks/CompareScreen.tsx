import { Select, SimpleGrid, Text } from "@mantine/core";
import { GitCompareArrows } from "lucide-react";
import { type ReactNode, useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useEngineOptions } from "../api/system";
import { GLOSSARY } from "../glossary/terms";
import { useItems, useProject } from "../project/context";
import { ItemField } from "../project/fields";
import { JobScreen, type OnJobStarted } from "../project/JobScreen";
import { toSelectOptions } from "../project/selectOptions";
import { FormDialog } from "../ui/FormDialog";
import { NumberField } from "../ui/NumberField";
import { ComparisonView } from "./ComparisonView";

export function CompareScreen({ viewSwitch }: { viewSwitch: ReactNode }) {
  const { model } = useProject();
  const items = { models: useItems("model").ready, datasets: useItems("dataset").ready };
  return (
    <JobScreen
      kind="comparison"
      title="Checks"
      description="Whether two models, or two engines, give the same outputs."
      icon={GitCompareArrows}
      emptyText="Both sides get the same inputs. Layer by layer, you see how large the error is and where it begins."
      header={viewSwitch}
      renderForm={(onDone) => <NewComparison original={model} {...items} onDone={onDone} />}
      renderResult={({ result }) => result && <ComparisonView comparison={result} />}
    />
  );
}

type Task = Api["CompareTask"];

interface Props {
  original: Api["Model"];
  models: Api["Model"][];
  datasets: Api["Dataset"][];
  onDone: OnJobStarted;
}

function NewComparison({ original, models, datasets, onDone }: Props) {
  const engines = useEngineOptions();
  const [task, setTask] = useState<Task>({
    model_a_id: original.id,
    model_b_id: models[0]?.id,
    engine_a: "onnxruntime",
    engine_b: models.length > 1 ? "onnxruntime" : "billhook",
    dataset_id: datasets[0]?.id,
  });
  const update = (changes: Task) => setTask({ ...task, ...changes });
  const submit = () =>
    unwrapResponse(
      client.POST("/api/projects/{project_id}/comparisons", {
        ...getProjectParams(original.project_id),
        body: task,
      }),
    );
  const renderSelect = (
    label: string,
    name: `model_${"a" | "b"}_id` | `engine_${"a" | "b"}`,
    data: typeof engines,
  ) => (
    <Select
      label={label}
      data={data}
      value={task[name]}
      onChange={(value) => update({ [name]: value })}
    />
  );
  const renderToleranceField = (label: string, name: "atol" | "rtol") => (
    <NumberField
      label={label}
      placeholder="The default"
      value={task[name]?.["*"]}
      onChange={(value) => update({ [name]: { "*": value } })}
      onClear={() => update({ [name]: {} })}
    />
  );
  return (
    <FormDialog action="Start" submit={submit} onDone={onDone}>
      <SimpleGrid cols={2} spacing="sm">
        {renderSelect("Reference model", "model_a_id", toSelectOptions(models))}
        {renderSelect("Reference engine", "engine_a", engines)}
        {renderSelect("Other model", "model_b_id", toSelectOptions(models))}
        {renderSelect("Other engine", "engine_b", engines)}
        {renderToleranceField("Absolute tolerance", "atol")}
        {renderToleranceField("Relative tolerance", "rtol")}
      </SimpleGrid>
      <Text size="xs" c="dimmed">
        {GLOSSARY.Tolerance}
      </Text>
      <ItemField
        label="Samples"
        items={datasets}
        value={task.dataset_id ?? null}
        onChange={(dataset_id) => update({ dataset_id })}
      />
    </FormDialog>
  );
}
