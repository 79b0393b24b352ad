import { Checkbox, Group, Select, TextInput } from "@mantine/core";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { FormDialog } from "../ui/FormDialog";
import { formatShape } from "../ui/format";
import { useCommittedText } from "../ui/useCommittedText";
import { formatShapeRange, parseShapeRange, type ShapeRange } from "./shapeRanges";

type Settings = Api["CompileSettings"];

export const TARGET_LABELS: Record<string, string> = {
  avx2: "AVX2",
  avx512: "AVX-512",
  neon: "Arm NEON",
};

export function startCompilation(modelId: string, body: Settings) {
  return unwrapResponse(
    client.POST("/api/models/{item_id}/compilations", { ...getItemParams(modelId), body }),
  );
}

export function CompileForm({
  modelId,
  dynamicInputs,
}: {
  modelId: string;
  dynamicInputs: Api["PortSummary"][];
}) {
  const [settings, setSettings] = useState<Settings>({ operating_system: "linux" });
  const update = (changes: Settings) => setSettings({ ...settings, ...changes });
  function setRange(name: string, range: ShapeRange) {
    const { [name]: _, ...otherRanges } = settings.shapes ?? {};
    update({ shapes: range.length ? { ...otherRanges, [name]: range } : otherRanges });
  }
  return (
    <FormDialog action="Compile" submit={() => startCompilation(modelId, settings)}>
      {(getFieldError) => (
        <>
          <Select
            label="Operating system"
            data={[
              { value: "linux", label: "Linux" },
              { value: "windows", label: "Windows" },
            ]}
            value={settings.operating_system}
            error={getFieldError("operating_system")}
            onChange={(value) =>
              update({ operating_system: value as Settings["operating_system"] })
            }
          />
          <Checkbox.Group
            label="Instruction sets"
            description="The library selects among them when it loads. Leave all unchecked for the default."
            value={settings.targets ?? []}
            error={getFieldError("targets")}
            onChange={(targets) => update({ targets: targets as Settings["targets"] })}
          >
            <Group my={6}>
              {Object.entries(TARGET_LABELS).map(([value, label]) => (
                <Checkbox key={value} value={value} label={label} />
              ))}
            </Group>
          </Checkbox.Group>
          {dynamicInputs.map((input, index) => (
            <RangeField
              key={input.name}
              input={input}
              value={settings.shapes?.[input.name] ?? []}
              serverError={index === 0 ? getFieldError("shapes") : undefined}
              onChange={(range) => setRange(input.name, range)}
            />
          ))}
        </>
      )}
    </FormDialog>
  );
}

interface RangeFieldProps {
  input: Api["PortSummary"];
  value: ShapeRange;
  onChange: (range: ShapeRange) => void;
  serverError: string | undefined;
}

function RangeField({ input, value, onChange, serverError }: RangeFieldProps) {
  const { inputProps, error } = useCommittedText(
    formatShapeRange(value),
    parseShapeRange,
    onChange,
  );
  return (
    <TextInput
      {...inputProps}
      label={`Sizes of ${input.name}`}
      description={`Declared as ${formatShape(input.declared)}. Write a range as MIN:MAX.`}
      placeholder="From the samples"
      error={error ?? serverError}
    />
  );
}
