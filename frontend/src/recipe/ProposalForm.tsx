import { Checkbox, Select, SimpleGrid, Text } from "@mantine/core";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { FormDialog } from "../ui/FormDialog";
import { NumberField } from "../ui/NumberField";
import { DECAY_OPTIONS } from "./ScheduleFields";

type Training = Api["Training"];

export function ProposalForm({ onDone }: { onDone: (schedule: Api["Schedule"]) => void }) {
  const [training, setTraining] = useState<Training>({});
  const update = (changes: Training) => setTraining({ ...training, ...changes });
  const renderOptionalField = (
    label: string,
    name: "initial_learning_rate" | "final_learning_rate" | "recipe_epochs",
    placeholder: string,
  ) => (
    <NumberField
      label={label}
      placeholder={placeholder}
      value={training[name]}
      onChange={(value) => update({ [name]: value })}
      onClear={() => update({ [name]: null })}
    />
  );
  return (
    <FormDialog
      action="Propose"
      submit={() => unwrapResponse(client.POST("/api/schedules/propose", { body: training }))}
      onDone={onDone}
    >
      <Text size="sm" c="dimmed">
        Describe how the original was trained. The proposal replaces the schedule, and can be
        edited.
      </Text>
      <SimpleGrid cols={2} spacing="sm">
        <NumberField
          label="Original epochs"
          placeholder="Unknown"
          positive
          value={training.epochs}
          onChange={(epochs) => update({ epochs })}
          onClear={() => update({ epochs: undefined })}
        />
        {renderOptionalField("Fine-tuning epochs", "recipe_epochs", "As proposed")}
        {renderOptionalField("Initial learning rate", "initial_learning_rate", "As in your code")}
        {renderOptionalField(
          "Final learning rate",
          "final_learning_rate",
          "1% of the initial rate",
        )}
        <Select
          label="Learning rate decay"
          data={DECAY_OPTIONS}
          placeholder="As proposed"
          value={training.learning_rate_kind ?? null}
          onChange={(kind) =>
            update({ learning_rate_kind: kind as Training["learning_rate_kind"] })
          }
        />
      </SimpleGrid>
      <Checkbox
        label="End with quantization-aware training"
        checked={training.quantize ?? false}
        onChange={(event) => update({ quantize: event.target.checked })}
      />
      <Checkbox
        label="Distill from the original model"
        checked={training.distill ?? false}
        onChange={(event) => update({ distill: event.target.checked })}
      />
    </FormDialog>
  );
}
